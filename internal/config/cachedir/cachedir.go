// Package cachedir finds the folder in which Millrace installs what it needs.
package cachedir

import (
	"fmt"
	"os"
	"path/filepath"
)

// Root is MILLRACE_CACHE_DIR, or else in the user's cache folder. It may not exist yet.
func Root() string {
	if dir := os.Getenv("MILLRACE_CACHE_DIR"); dir != "" {
		return Absolute(dir)
	}
	if dir, err := os.UserCacheDir(); err == nil {
		return Absolute(filepath.Join(dir, "millrace"))
	}
	return Absolute(filepath.Join(os.TempDir(), fmt.Sprintf("millrace-%d", os.Getuid())))
}

// Absolute is needed because engines, installers and scripts have working folders of their own.
func Absolute(path string) string {
	if full, err := filepath.Abs(path); err == nil {
		return full
	}
	return path
}
