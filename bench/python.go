package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/millrace/millrace/internal/toolchain"
)

const (
	firstStep = `# pipeline
import wmill

def main(seed: int):
    wmill.write_s3_file("s3:///chain/0", str(seed).encode())
`
	laterStep = `# pipeline
# on s3:///chain/%[1]d
import wmill

def main():
    value = int(wmill.load_s3_file("s3:///chain/%[1]d"))
    wmill.write_s3_file("s3:///chain/%[2]d", str(value + 1).encode())
`
)

// pythonChain runs 40 Python steps, each in its own process, which read the object before and land one.
func pythonChain(ctx context.Context, w workspace) (comparison, error) {
	for i := range steps {
		source := firstStep
		if i > 0 {
			source = fmt.Sprintf(laterStep, i-1, i)
		}
		if err := w.write(fmt.Sprintf("s%d.py", i), source); err != nil {
			return comparison{}, err
		}
	}
	python, err := toolchain.FromEnvironment(os.Stderr).Python(ctx, "", []string{"wmill"})
	if err != nil {
		return comparison{}, err
	}
	return comparison{name: "40 Python steps, each landing an object", baseline: `40 of python -c "import wmill"`, limit: 1, round: func(n int) (ours, theirs time.Duration, err error) {
		if ours, err = w.runChain(n); err != nil {
			return 0, 0, err
		}
		last, err := os.ReadFile(filepath.Join(w.dir, ".millrace", "storage", "chain", fmt.Sprint(steps-1)))
		if want := fmt.Sprint(n + steps - 1); string(last) != want {
			return 0, 0, fmt.Errorf("the last object holds %q, not %s: %w", last, want, err)
		}
		for range steps {
			_, took, err := timed(exec.Command(python.Interpreter, "-c", "import wmill"))
			if err != nil {
				return 0, 0, err
			}
			theirs += took
		}
		return ours, theirs, nil
	}}, nil
}
