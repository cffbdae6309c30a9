// Package disk recognises a full disk, which SQLite, DuckDB, NATS and scripts each report in words of their own.
package disk

import (
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Fix goes with every report of a full disk.
const Fix = "the disk is full; free some space and run the command again"

// minFreeBytes is under what SQLite needs to open a file.
const minFreeBytes = 64 << 10

var (
	full = regexp.MustCompile(`(?i)no space left on device|disk is full|disk quota exceeded`)
	// ambiguous is all that SQLite says when it has no room for its side files.
	ambiguous = regexp.MustCompile(`disk I/O error|unable to open database file`)
)

// IsFull reports whether an error's text is caused by a full disk.
func IsFull(text string, s *settings.Settings) bool {
	if !ambiguous.MatchString(text) {
		return full.MatchString(text)
	}
	databases := []string{s.History}
	for _, lake := range s.Lakes {
		databases = append(databases, lake.Catalog)
	}
	for _, database := range databases {
		var stat syscall.Statfs_t
		if !settings.IsPostgres(database) && syscall.Statfs(filepath.Dir(database), &stat) == nil && float64(stat.Bavail)*float64(stat.Bsize) < minFreeBytes {
			return true
		}
	}
	return full.MatchString(text)
}

// Explain adds the fix to an error that is caused by a full disk.
func Explain(err error, s *settings.Settings) error {
	if err == nil || !IsFull(err.Error(), s) {
		return err
	}
	return diagnostic.DiskFull.Wrap(err).WithFix(Fix)
}
