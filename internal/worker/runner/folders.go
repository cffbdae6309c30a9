package runner

import (
	"embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"github.com/millrace/millrace/internal/storage/workdir"
)

// programs are the parts of the runners that live in the scripts' processes.
//
//go:embed python/millrace_runner/*.py typescript/*.ts bash/*.sh
var programs embed.FS

// workDir is one worker's folder, which holds the runners' programs and a folder for each run.
type workDir struct {
	*workdir.Dir
	runs atomic.Int64
}

func openWorkDir(root string) (*workDir, error) {
	dir, err := workdir.New(root, "scripts")
	if err != nil {
		return nil, err
	}
	d := &workDir{Dir: dir}
	if err := d.writePrograms(); err != nil {
		return nil, errors.Join(fmt.Errorf("make a folder for scripts: %w", err), d.Remove())
	}
	return d, nil
}

func (d *workDir) writePrograms() error {
	// Bun looks upward for these, and must not take those of a project that holds the folder.
	for _, name := range []string{"package.json", "tsconfig.json"} {
		if err := os.WriteFile(filepath.Join(d.Path, name), []byte("{}"), 0o600); err != nil {
			return err
		}
	}
	return os.CopyFS(d.program(""), programs)
}

func (d *workDir) program(language string) string { return filepath.Join(d.Path, "runner", language) }

// runFolder holds all the files of one run.
type runFolder string

func (d *workDir) newRunFolder() (runFolder, error) {
	folder := runFolder(filepath.Join(d.Path, strconv.FormatInt(d.runs.Add(1), 10)))
	return folder, os.MkdirAll(folder.home(), 0o700)
}

// home is the script's working folder, which starts empty.
func (f runFolder) home() string { return filepath.Join(string(f), "home") }

// code holds the run's own copy of its scripts.
func (f runFolder) code() string { return filepath.Join(string(f), "code") }
