//go:build !linux

package commit

// folderWatch needs Linux. Elsewhere a folder is listed.
type folderWatch struct{}

func watchFolder(string) *folderWatch { return nil }

func (*folderWatch) newFiles() []string { return nil }

func (*folderWatch) stop() {}
