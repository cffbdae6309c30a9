// Package version tells one build of Millrace from another.
package version

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
)

// release is set by the linker in a release's build.
var release string

// headerBytes is the start of an executable, which holds the linker's hash of the whole program: the build ID in ELF, and the UUID in Mach-O.
const headerBytes = 16 << 10

// Build is the same for all programs of a release, on every system. In a development build it changes whenever the program does.
// It is read at the start, because the file may be rebuilt while the program runs.
var Build = cmp.Or(release, hashExecutable(), Name())

// Name is the release, or else what Go knows of the commit that was built.
func Name() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return strings.TrimPrefix(info.Main.Version, "v")
	}
	return release
}

// hashExecutable is empty if the program cannot read its own file.
func hashExecutable() string {
	path, _ := os.Executable() // Open fails then.
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.CopyN(hash, file, headerBytes); err != nil {
		return ""
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}
