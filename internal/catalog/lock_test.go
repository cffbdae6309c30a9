package catalog

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"
)

func TestAWaiterThatGaveUpPassesTheLockOn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for range 20 {
		patient, stop := context.WithTimeout(t.Context(), time.Minute)
		unlock, err := lockFile(patient, path)
		if stop(); err != nil {
			t.Fatal(err)
		}
		if _, err := lockFile(cancelled, path); !errors.Is(err, context.Canceled) {
			t.Fatalf("a cancelled wait gave %v", err)
		}
		unlock()
	}
	// The folder is removed next, and a waiter must not make the file again.
	time.Sleep(50 * time.Millisecond)
}
