package s3volume

import "testing"

// LeaveRoom has the volume report so many free bytes until the test ends.
func LeaveRoom(t *testing.T, free int64) {
	before := freeBytes
	freeBytes = func(string) (int64, error) { return free, nil }
	t.Cleanup(func() { freeBytes = before })
}
