package runner

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/millrace/millrace/internal/toolchain"
)

// bunLauncher starts a new Bun for each process, since Bun cannot fork.
type bunLauncher struct {
	toolchain *toolchain.Toolchain
	work      *workDir
	packages  []string
}

func (l *bunLauncher) launch(ctx context.Context, folder runFolder, ends childEnds) (int, func() exit, error) {
	environment, err := l.toolchain.Bun(ctx, l.packages)
	if err != nil {
		return 0, nil, err
	}
	if err := os.Symlink(filepath.Join(environment.Dir, "node_modules"), filepath.Join(string(folder), "node_modules")); err != nil {
		return 0, nil, err
	}
	cmd := exec.Command(environment.Interpreter, "--no-install", filepath.Join(l.work.program("typescript"), "main.ts"))
	// Bun would keep transpiled packages under HOME, which no later run sees.
	cmd.Env = append(baseVariables(folder.home()), "BUN_RUNTIME_TRANSPILER_CACHE_PATH="+filepath.Join(environment.Dir, "transpiled"))
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = folder.home(), ends.log, ends.log, []*os.File{ends.job, ends.report}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return 0, nil, fmt.Errorf("start Bun: %w", err)
	}
	return cmd.Process.Pid, func() exit {
		if _ = cmd.Wait(); cmd.ProcessState == nil {
			return exit{}
		}
		status, known := cmd.ProcessState.Sys().(syscall.WaitStatus)
		return exit{status: status, known: known}
	}, nil
}

func (l *bunLauncher) close() {}
