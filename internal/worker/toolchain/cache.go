package toolchain

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/internal/config/install"
)

// buildOnce makes dir, unless it already holds the file named by marker. The folder is
// filled elsewhere and moved into place, so nobody sees part of it, whatever is killed.
func buildOnce(ctx context.Context, dir, marker string, fill func(staging string) error) error {
	// Stat follows links, so an environment whose interpreter was uninstalled is built again.
	isBuilt := func() bool {
		_, err := os.Stat(filepath.Join(dir, marker))
		return err == nil
	}
	if isBuilt() {
		return nil
	}
	lock, err := install.Lock(ctx, dir+".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if isBuilt() {
		return nil
	}

	// The installer of a killed process may still be writing here, so each try has a folder of its own.
	attempts := dir + ".partial"
	defer os.RemoveAll(attempts)
	if err := os.MkdirAll(attempts, 0o755); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(attempts, "")
	if err != nil {
		return err
	}
	if err := fill(staging); err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(staging, 0o755), os.RemoveAll(dir)); err != nil {
		return err
	}
	return os.Rename(staging, dir)
}
