package program

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/millrace/millrace/internal/engine/extensions"
)

// release is set by the linker in a release's build.
var release string

// version is the release, or else what Go knows of the commit that was built.
func version() string {
	name := release
	if info, ok := debug.ReadBuildInfo(); ok && name == "" {
		name = strings.TrimPrefix(info.Main.Version, "v")
	}
	return fmt.Sprintf("%s (DuckDB %s, %s/%s)", name, strings.TrimPrefix(extensions.DuckDBVersion, "v"), runtime.GOOS, runtime.GOARCH)
}
