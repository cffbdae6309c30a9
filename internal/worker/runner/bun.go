package runner

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/millrace/millrace/internal/worker/toolchain"
)

// bunLauncher starts a new Bun for each process, since Bun cannot fork.
type bunLauncher struct {
	toolchain *toolchain.Toolchain
	work      *workDir
	packages  []string
}

func (l *bunLauncher) launch(ctx context.Context, folder runFolder, pipes childPipes) (int, func() exit, error) {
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
	return startCommand(cmd, folder, pipes)
}

func (l *bunLauncher) close() {}
