package storage

import (
	"io/fs"
	"syscall"
	"time"
)

func changeTime(stat fs.FileInfo) time.Time {
	return time.Unix(stat.Sys().(*syscall.Stat_t).Ctimespec.Unix())
}

// hasWriter is always false, since macOS has no cheap way to tell.
func hasWriter(string) bool { return false }
