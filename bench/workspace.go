package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// workspace holds the pipeline f/chain.
type workspace struct{ program, dir string }

func (w workspace) write(name, text string) error {
	folder := filepath.Join(w.dir, "f", "chain")
	return errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(filepath.Join(folder, name), []byte(text), 0o644))
}

func (w workspace) millrace(args ...string) (string, time.Duration, error) {
	return timed(exec.Command(w.program, append([]string{"-C", w.dir, "--local"}, args...)...))
}

// runChain runs the pipeline with a new seed, which changes every step's output.
func (w workspace) runChain(seed int) (time.Duration, error) {
	output, took, err := w.millrace("pipeline", "run", "chain", "--arg", fmt.Sprintf("s0:seed=%d", seed))
	if want := fmt.Sprintf("\n%d succeeded in", steps); err == nil && !strings.Contains(output, want) {
		err = fmt.Errorf("not every step ran:\n%s", output)
	}
	return took, err
}

func timed(cmd *exec.Cmd) (output string, took time.Duration, err error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return "", 0, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(stdout.String()), time.Since(began), nil
}
