package toolchain

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/config/install"
)

// layoutVersion changes when environments built by an older Millrace can no longer be used.
const layoutVersion = "1"

// testedVersions completes a requirement on a Windmill client that names no version.
var testedVersions = map[string]string{"wmill": "wmill==1.850.0", "windmill-client": "windmill-client@1.818.0"}

// Environment is a set of installed packages, and the program that runs code against them.
type Environment struct {
	// Dir is a virtual environment, or a folder that holds node_modules.
	Dir         string
	Interpreter string
}

// Python gives an environment with the given PyPI requirements. The version is a number or
// a specifier, or empty for the machine's own Python. One that is cached needs no uv.
func (t *Toolchain) Python(ctx context.Context, version string, requirements []string) (Environment, error) {
	const interpreter = "bin/python"
	requirements = withTestedVersions(requirements)
	dir := t.environmentDir("python", version, requirements)
	return Environment{Dir: dir, Interpreter: filepath.Join(dir, interpreter)}, buildOnce(ctx, dir, interpreter, func(staging string) error {
		installer, err := t.ensure(ctx, uv)
		if err != nil {
			return err
		}
		run := func(arguments ...string) error {
			return install.Run(ctx, staging, t.uvDefaults(), append([]string{installer, "--quiet"}, arguments...)...)
		}
		err = run("venv", "--no-project", "--relocatable", "--allow-existing", "--python="+cmp.Or(version, "3"), staging)
		if err != nil || len(requirements) == 0 {
			return err
		}
		t.report("Installing Python packages: %s", summary(requirements))
		return run(append([]string{"pip", "install", "--compile-bytecode", "--python", filepath.Join(staging, interpreter), "--"}, requirements...)...)
	})
}

func (t *Toolchain) uvDefaults() []string {
	defaults := []string{"UV_CACHE_DIR=" + filepath.Join(t.cache, "downloads", "uv")}
	if os.Getenv("UV_MANAGED_PYTHON")+os.Getenv("UV_NO_MANAGED_PYTHON") == "" {
		defaults = append(defaults, "UV_PYTHON_PREFERENCE=system")
	}
	// uv does not read pip's variables, and many machines set only those.
	for pips, uvs := range map[string]string{"PIP_INDEX_URL": "UV_INDEX_URL", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL", "PIP_CERT": "SSL_CERT_FILE"} {
		if value := os.Getenv(pips); value != "" {
			defaults = append(defaults, uvs+"="+value)
		}
	}
	return defaults
}

// Bun gives an environment with the given npm packages, each a name with an optional @version.
func (t *Toolchain) Bun(ctx context.Context, packages []string) (Environment, error) {
	interpreter, err := t.ensure(ctx, bun)
	if err != nil {
		return Environment{}, err
	}
	packages = withTestedVersions(packages)
	dir := t.environmentDir("bun", "", packages)
	return Environment{Dir: dir, Interpreter: interpreter}, buildOnce(ctx, dir, "node_modules", func(staging string) error {
		if err := os.Mkdir(filepath.Join(staging, "node_modules"), 0o755); err != nil || len(packages) == 0 {
			return err
		}
		if err := writeManifest(staging, packages); err != nil {
			return err
		}
		t.report("Installing npm packages: %s", summary(packages))
		defaults := []string{"BUN_INSTALL_CACHE_DIR=" + filepath.Join(t.cache, "downloads", "bun")}
		return install.Run(ctx, staging, defaults, interpreter, "install", "--no-progress", "--linker=hoisted")
	})
}

func writeManifest(dir string, packages []string) error {
	dependencies := map[string]string{}
	for _, specifier := range packages {
		// A scope's own @ is the first character.
		name, version, _ := strings.Cut(specifier[1:], "@")
		dependencies[specifier[:1]+name] = cmp.Or(version, "latest")
	}
	manifest, err := json.Marshal(map[string]any{"private": true, "dependencies": dependencies})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "package.json"), manifest, 0o644)
}

func withTestedVersions(packages []string) []string {
	completed := make([]string, len(packages))
	for i, specifier := range packages {
		completed[i] = cmp.Or(testedVersions[specifier], specifier)
	}
	slices.Sort(completed)
	return completed
}

func (t *Toolchain) environmentDir(kind, version string, packages []string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", layoutVersion, platform, version, packages))
	return filepath.Join(t.cache, "environments", fmt.Sprintf("%s-%x", kind, sum[:12]))
}

// summary keeps a lock's long list to one line.
func summary(packages []string) string {
	const shown = 5
	if len(packages) <= shown {
		return strings.Join(packages, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(packages[:shown], ", "), len(packages)-shown)
}
