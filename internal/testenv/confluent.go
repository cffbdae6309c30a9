package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// ConfluentPython gives a command that runs a Python program which can import Confluent's client and its serializers.
func ConfluentPython(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	for _, root := range repositoryRoots() {
		packages := filepath.Join(root, ".tools", "confluent", "packages")
		if _, err := os.Stat(packages); err == nil {
			command := exec.CommandContext(t.Context(), "python3", args...)
			command.Env = append(os.Environ(), "PYTHONPATH="+packages)
			return command
		}
	}
	t.Fatal("Confluent's Python client is not installed: `make test` installs it")
	return nil
}
