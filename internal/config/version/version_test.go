package version

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
	"testing"
)

func TestADevelopmentBuildIsKnownByItsBuildID(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only ELF has Go's build ID in its header")
	}
	id, err := exec.Command("go", "tool", "buildid", os.Args[0]).Output()
	program, _ := os.ReadFile(os.Args[0])
	if id = bytes.TrimSpace(id); err != nil || len(id) == 0 || !bytes.Contains(program[:headerBytes], id) || Build != hashExecutable() {
		t.Errorf("the build %q does not cover the build ID %q: %v", Build, id, err)
	}
}
