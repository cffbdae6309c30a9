package toolchain_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/internal/config/install"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/worker/toolchain"
)

// bareMachine gives the test an empty cache, and a PATH that has all of this one's programs but uv and Bun.
func bareMachine(t *testing.T) (cache string) {
	cache, bin := t.TempDir(), t.TempDir()
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if name := entry.Name(); name != "uv" && name != "bun" {
				// This fails for a name that an earlier folder has, which then wins as it does on PATH.
				_ = os.Symlink(filepath.Join(dir, name), filepath.Join(bin, name))
			}
		}
	}
	for name, value := range map[string]string{"PATH": bin, "MILLRACE_CACHE_DIR": cache, "MILLRACE_UV": "", "MILLRACE_BUN": ""} {
		t.Setenv(name, value)
	}
	return cache
}

func TestAnEmptyCacheIsFilledOnce(t *testing.T) {
	cache := bareMachine(t)
	for _, state := range toolchain.Status()[1:] {
		if state.Path != "" || state.Err != nil || !strings.Contains(state.Note, "on first need") {
			t.Errorf("before any install, the status is %+v", state)
		}
	}
	if entries, _ := os.ReadDir(cache); len(entries) > 0 {
		t.Errorf("Status wrote %v", entries)
	}

	python := func(tools *toolchain.Toolchain) {
		environment, err := tools.Python(t.Context(), "", []string{"wmill"})
		prints(t, environment, err, "1.850.0", "-c", "import wmill, importlib.metadata as m; print(m.version('wmill'))")
	}
	bun := func(tools *toolchain.Toolchain) {
		environment, err := tools.Bun(t.Context(), []string{"windmill-client"})
		prints(t, environment, err, "1.818.0", "--print", "require('./node_modules/windmill-client/package.json').version")
	}
	// Toolchains share nothing but the cache, as processes do.
	progress := make([]strings.Builder, 3)
	var installs sync.WaitGroup
	for i := range progress {
		tools := toolchain.FromEnvironment(&progress[i])
		installs.Go(func() { python(tools) })
		installs.Go(func() { bun(tools) })
	}
	installs.Wait()
	all := progress[0].String() + progress[1].String() + progress[2].String()
	for _, line := range []string{"uv 0.13.15 from PyPI", "bun 1.5.0 from npm", "Python packages: wmill==", "npm packages: windmill-client@"} {
		if strings.Count(all, "Installing "+line) != 1 {
			t.Errorf("want one install of %q in:\n%s", line, all)
		}
	}
	for _, state := range toolchain.Status()[1:] {
		if !strings.HasPrefix(state.Path, cache) {
			t.Errorf("after the install, the status is %+v", state)
		}
	}

	t.Setenv("MILLRACE_UV", "false")
	var again strings.Builder
	python(toolchain.FromEnvironment(&again))
	bun(toolchain.FromEnvironment(&again))
	if again.Len() > 0 {
		t.Errorf("a warm cache reported %q", again.String())
	}
}

func prints(t *testing.T, environment toolchain.Environment, err error, want string, arguments ...string) {
	t.Helper()
	if err != nil {
		t.Error(err)
		return
	}
	cmd := exec.Command(environment.Interpreter, arguments...)
	cmd.Dir = environment.Dir
	if output, err := cmd.CombinedOutput(); strings.TrimSpace(string(output)) != want {
		t.Errorf("got %q and %v, want %s", output, err, want)
	}
}

// fakeUV gives the test an empty cache, and a shell script for uv.
func fakeUV(t *testing.T, script string) *toolchain.Toolchain {
	path := filepath.Join(t.TempDir(), "uv")
	testenv.Check(t, os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o755))
	t.Setenv("MILLRACE_UV", path)
	t.Setenv("MILLRACE_CACHE_DIR", t.TempDir())
	return toolchain.FromEnvironment(nil)
}

func TestInstallersGetRegistrySettingsButNoSecrets(t *testing.T) {
	tools := fakeUV(t, `echo "$UV_INDEX_URL $https_proxy [$MILLRACE_SECRET_KEYS]"; exit 1`)
	t.Setenv("PIP_INDEX_URL", "index")
	t.Setenv("https_proxy", "proxy")
	t.Setenv("MILLRACE_SECRET_KEYS", "secret")
	t.Setenv("UV_INDEX_URL", "")
	testenv.Check(t, os.Unsetenv("UV_INDEX_URL"))
	_, err := tools.Python(t.Context(), "", nil)
	var failed *install.Error
	if !errors.As(err, &failed) || failed.Error() != "uv: index proxy []" {
		t.Errorf("got %v", err)
	}
}

// cancelOnWrite cancels when an install is announced.
type cancelOnWrite context.CancelFunc

func (c cancelOnWrite) Write(p []byte) (int, error) {
	c()
	return len(p), nil
}

func TestAnInterruptedInstallLeavesNoEnvironment(t *testing.T) {
	fakeUV(t, `mkdir -p bin && touch bin/python`)
	ctx, cancel := context.WithCancel(t.Context())
	environment, err := toolchain.FromEnvironment(cancelOnWrite(cancel)).Python(ctx, "", []string{"six"})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the cancel", err)
	}
	if left, _ := filepath.Glob(environment.Dir + "*"); len(left) != 1 || filepath.Ext(left[0]) != ".lock" {
		t.Errorf("the install left %v", left)
	}
}

func TestAnEnvironmentThatLostItsInterpreterIsRebuilt(t *testing.T) {
	tools := fakeUV(t, `mkdir bin && touch real && ln -s ../real bin/python`)
	for range 2 {
		environment := testenv.Must(tools.Python(t.Context(), "", nil))
		testenv.Check(t, os.Remove(filepath.Join(environment.Dir, "real")))
	}
}

func TestAChosenProgramMustExist(t *testing.T) {
	t.Setenv("MILLRACE_BUN", filepath.Join(t.TempDir(), "absent"))
	_, err := toolchain.FromEnvironment(nil).Bun(t.Context(), nil)
	for _, err := range []error{err, toolchain.Status()[2].Err} {
		if err == nil || !strings.Contains(err.Error(), "MILLRACE_BUN names no program") {
			t.Errorf("got %v", err)
		}
	}
}
