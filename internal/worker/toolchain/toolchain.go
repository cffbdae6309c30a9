// Package toolchain finds or installs uv and Bun, and builds with them the
// environments that hold scripts' packages.
package toolchain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/millrace/millrace/internal/config/cachedir"
	"github.com/millrace/millrace/internal/config/install"
)

const platform = runtime.GOOS + "-" + runtime.GOARCH

// Toolchain is a cache of programs and environments. Any number of goroutines and processes may share one.
type Toolchain struct {
	cache string

	reporting sync.Mutex
	progress  io.Writer
}

// FromEnvironment gives the toolchain in MILLRACE_CACHE_DIR, or else in the user's
// cache folder. Progress is told of installs, and may be nil.
func FromEnvironment(progress io.Writer) *Toolchain {
	return &Toolchain{cache: cachedir.Root(), progress: progress}
}

// State says where a program is, or how it will be got.
type State struct {
	Name string
	// Path is empty when the program is not installed.
	Path string
	// Note says how a missing program will be got.
	Note string
	// Err is set when the program is missing and Millrace cannot install it.
	Err error
}

// Status reports on python3, uv and bun. It installs nothing.
func Status() []State {
	python := State{Name: "python3"}
	if path, err := exec.LookPath(python.Name); err == nil {
		python.Path = path
	} else {
		python.Note = "uv downloads one on first need"
	}
	t := FromEnvironment(nil)
	return []State{python, t.status(uv), t.status(bun)}
}

func (t *Toolchain) status(p program) State {
	state := State{Name: p.name}
	if state.Path, state.Err = t.find(p); state.Path != "" || state.Err != nil {
		return state
	}
	if _, state.Err = p.release(); state.Err == nil {
		state.Note = fmt.Sprintf("%s is installed from %s on first need", p.version, p.registry)
	}
	return state
}

// find gives the path of a program, or nothing if it has yet to be installed.
func (t *Toolchain) find(p program) (string, error) {
	if chosen := os.Getenv(p.variable); chosen != "" {
		path, err := exec.LookPath(chosen)
		if err != nil {
			return "", fmt.Errorf("%s names no program that can be run: %w", p.variable, err)
		}
		return cachedir.Absolute(path), nil
	}
	for _, candidate := range []string{p.name, filepath.Join(t.dirOf(p), p.name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", nil
}

// ensure gives the path of a program, and installs the pinned copy if there is no other.
func (t *Toolchain) ensure(ctx context.Context, p program) (string, error) {
	if path, err := t.find(p); path != "" || err != nil {
		return path, err
	}
	return t.installPinned(ctx, p)
}

// Pinned gives the paths of the pinned copies of uv and Bun, whatever other copies the machine has.
func (t *Toolchain) Pinned(ctx context.Context) (paths []string, err error) {
	for _, p := range []program{uv, bun} {
		path, err := t.installPinned(ctx, p)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

func (t *Toolchain) installPinned(ctx context.Context, p program) (string, error) {
	pinned, err := p.release()
	if err != nil {
		return "", err
	}
	err = buildOnce(ctx, t.dirOf(p), p.name, func(staging string) error {
		t.report("Installing %s %s from %s", p.name, p.version, p.registry)
		return p.install(ctx, pinned, staging)
	})
	if err != nil {
		return "", fmt.Errorf("%s is not on PATH, and installing it from %s failed: %w\nInstall it yourself, or name it in %s", p.name, p.registry, err, p.variable)
	}
	return filepath.Join(t.dirOf(p), p.name), nil
}

func (t *Toolchain) dirOf(p program) string {
	return filepath.Join(t.cache, "tools", p.name+"-"+p.version+"-"+platform)
}

func (t *Toolchain) report(format string, arguments ...any) {
	if t.progress == nil {
		return
	}
	t.reporting.Lock()
	defer t.reporting.Unlock()
	fmt.Fprintf(t.progress, format+"\n", arguments...)
}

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
