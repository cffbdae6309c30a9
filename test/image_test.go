package test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/config/install"
	"github.com/millrace/millrace/internal/testenv"
)

// imageContext copies what .dockerignore lets into a build.
func imageContext(t *testing.T) string {
	dir, root := t.TempDir(), must(filepath.Abs(".."))
	copying := "set -e"
	for line := range strings.FieldsSeq(readFile("../.dockerignore")) {
		if name, isKept := strings.CutPrefix(line, "!"); isKept {
			copying += fmt.Sprintf("; cp -R %q .", filepath.Join(root, name))
		} else if name, isNested := strings.CutPrefix(line, "**/"); isNested {
			copying += fmt.Sprintf("; find . -name %q -prune -exec rm -r {} +", name)
		}
	}
	launch(t, dir, nil, "/bin/sh", "-c", copying).expectExit(0)
	return dir
}

func TestTheFilledImageRunsEachLanguageWithNothingButPackagesToInstall(t *testing.T) {
	t.Parallel()
	root, source := t.TempDir(), imageContext(t)
	// This finds a file that the programs embed and the context lacks.
	launch(t, source, nil, "/usr/bin/env", "go", "list", "-deps", "./cmd/...", "./scripts/...").expectExit(0)
	source = must(filepath.Abs(".."))
	dockerfile := readFile("../Dockerfile")
	for _, step := range regexp.MustCompile(`(?m)^RUN (scripts/fill-image.sh) (\w+) (\S+)$`).FindAllStringSubmatch(dockerfile, -1) {
		if target := filepath.Join(root, step[3]); step[2] != "programs" {
			launch(t, source, nil, filepath.Join(source, step[1]), step[2], target).expectExit(0)
		} else {
			// Linking takes long, and has been done.
			launch(t, binDir, nil, "/bin/sh", "-c", `mkdir -p "$0/bin" && cp millrace "$0/bin"`, target).expectExit(0)
		}
	}

	env := append([]string{"-i"}, install.NetworkVariables()...)
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, "PIP_") || strings.HasPrefix(variable, "UV_") {
			env = append(env, variable)
		}
	}
	for _, line := range regexp.MustCompile(`(?m)^ENV (PATH|HOME)=(\S+)$`).FindAllStringSubmatch(dockerfile, -1) {
		env = append(env, line[1]+"="+root+line[2])
	}
	w := newWorkspace(t, eachLanguage)
	runsEachLanguage(t, root, func(args ...string) *process {
		return launch(t, w.dir, nil, "/usr/bin/env", append(append(env, "millrace"), args...)...).expectExit(0)
	})
}

var eachLanguage = files{
	"f/p/a.py":  "# pipeline\nimport wmill\ndef main():\n    wmill.write_s3_file('s3:///n.csv', b'n\\n21')",
	"f/p/b.sql": table("b", "", "SELECT 2 * n AS n FROM read_csv('s3:///n.csv')"),
	"f/p/c.ts":  "// pipeline\nexport function main() { return process.execPath }",
	"f/p/d.sh":  "# pipeline\necho done",
}

// runsEachLanguage runs those scripts with the parts under the image's root, and no others.
func runsEachLanguage(t *testing.T, root string, millrace func(args ...string) *process) runs {
	for _, check := range parseJSONPart([]byte(millrace("doctor", "--json").stdout.String())).list("checks") {
		name := check.text("name")
		if isPart := name == "uv" || name == "bun" || strings.HasPrefix(name, "extension"); check.text("status") != "ok" || isPart && !strings.HasPrefix(check.text("detail"), root+"/opt/") {
			t.Errorf("the doctor says %s", check)
		}
	}
	run := millrace("pipeline", "run", "p", "--json")
	run.runs().expect("a:succeeded b:succeeded c:succeeded d:succeeded").only("c").expectResult(t, strconv.Quote(root+"/opt/millrace/bin/bun"))
	millrace("query", "--csv", "FROM b").says("n\n42")
	if installed := regexp.MustCompile(`Installing (uv|bun|the DuckDB).*`).FindString(run.stderr.String()); installed != "" {
		t.Errorf("the run says: %s", installed)
	}
	return run.runs()
}

// hostAuthorities is where a container finds those of the host, which a package mirror may need.
const hostAuthorities = "/run/host-authorities.pem"

// builder is Buildah with a store of its own. It needs root, and no daemon or registry.
type builder struct {
	t   *testing.T
	dir string
}

func (b builder) buildah(args ...string) *process {
	b.t.Helper()
	store := []string{"--root", b.dir + "/store", "--runroot", b.dir + "/run", "--storage-driver", "vfs"}
	return b.finish(launch(b.t, b.dir, []string{"BUILDAH_ISOLATION=chroot"}, testenv.Program(b.t, "buildah"), append(store, args...)...))
}

// finish waits longer than expectExit would.
func (b builder) finish(p *process) *process {
	b.t.Helper()
	<-p.exited
	return p.expectExit(0)
}

// mirrorFlags lead a container's installers where the host's go.
func mirrorFlags() (flags []string) {
	for _, name := range []string{"SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"} {
		flags = append(flags, "--env", name+"="+hostAuthorities)
	}
	for _, name := range []string{"PIP_INDEX_URL", "UV_INDEX_URL", "NPM_CONFIG_REGISTRY"} {
		if value := os.Getenv(name); value != "" {
			flags = append(flags, "--env", name+"="+value)
		}
	}
	return flags
}

func authoritiesMount() string {
	return "--volume=" + cmp.Or(os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt") + ":" + hostAuthorities + ":ro"
}

// makeBaseImages stands in for the two that the Dockerfile would pull. It gives the mounts that lend the first the host's Go and its caches.
func (b builder) makeBaseImages(dockerfile string) (mounts []string) {
	from := regexp.MustCompile(`(?sm)^FROM (golang:([\d.]+)-(\w+)) .*^FROM (debian:(\w+)-slim)$`).FindStringSubmatch(dockerfile)
	if from == nil || from[3] != from[5] || !strings.HasPrefix(runtime.Version(), "go"+from[2]) {
		b.t.Fatalf("the Dockerfile must build with %s, on the Debian that it runs on", runtime.Version())
	}
	b.finish(launch(b.t, b.dir, nil, testenv.Program(b.t, "debootstrap"), "--variant=minbase", from[5], "debian"))
	b.buildah("from", "--name=base", "scratch")
	b.buildah("add", "base", "debian", "/")
	b.buildah("config", "--env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "base")
	b.buildah("commit", "--disable-compression", "base", "docker.io/library/"+from[4])

	b.buildah("run", "base", "sh", "-c", "apt-get update && apt-get install --yes --no-install-recommends ca-certificates g++ git")
	config := append([]string{"config"}, mirrorFlags()...)
	// Go's cache serves a package only at the path where it was compiled.
	for name, value := range parseJSONPart([]byte(launch(b.t, "", nil, "/usr/bin/env", "sh", "-c",
		`printf '{"go": %s}' "$(go env -json GOROOT GOMODCACHE GOCACHE GOPROXY GOSUMDB)"`).expectExit(0).stdout.String())).texts("go") {
		if config = append(config, "--env", name+"="+value); filepath.IsAbs(value) {
			mounts = append(mounts, "--volume="+value+":"+value)
		}
		if name == "GOROOT" {
			config = append(config, "--env=PATH="+value+"/bin:/usr/sbin:/usr/bin:/sbin:/bin")
		}
	}
	b.buildah(append(config, "base")...)
	b.buildah("commit", "--rm", "--disable-compression", "base", "docker.io/library/"+from[1])
	return append(mounts, authoritiesMount())
}

func TestTheDockerfileBuildsAnImageThatRunsAPipelineAsItsOwnUser(t *testing.T) {
	if !testenv.Long() {
		t.Skip("it takes minutes, so `make test-long` runs it")
	}
	if os.Geteuid() != 0 {
		t.Fatal("debootstrap and Buildah need root")
	}
	b, root := builder{t, t.TempDir()}, must(filepath.Abs(".."))
	mounts := b.makeBaseImages(readFile("../Dockerfile"))
	b.buildah(slices.Concat([]string{"build", "--pull-never", "--tag=millrace", "--build-arg=VERSION=9.8.7", "--build-arg=MILLRACE_EXTENSION_SOURCE=pypi"}, mounts, []string{root})...)

	config := parseJSONPart([]byte(b.buildah("inspect", "--type=image", "millrace").stdout.String())).at("OCIv1.config")
	b.buildah("from", "--pull-never", "--name=app", "millrace")
	w := newWorkspace(t, eachLanguage)
	w.write(files{"f/p/d.sh": "# pipeline\necho $(id -un):$(id -u):$(id -g)"})
	inImage := func(command ...string) *process {
		t.Helper()
		flags := []string{"run", authoritiesMount(), "--volume=" + w.dir + ":/mnt:ro"}
		return b.buildah(slices.Concat(flags, mirrorFlags(), []string{"app", "--"}, config.words("Entrypoint"), command)...)
	}
	inImage(config.words("Cmd")...).says("pipeline run")
	for _, program := range []string{"millrace", "dispatcher", "worker"} {
		inImage(program, "--version").says("9.8.7")
	}
	inImage("cp", "-R", "/mnt", "workspace")
	all := runsEachLanguage(t, "", func(args ...string) *process {
		return inImage(append([]string{"millrace", "-C", "workspace"}, args...)...)
	})
	all.only("d").expectResult(t, `"millrace:65532:65532"`)
	if owned := inImage("find", "/etc", "/opt", "/usr", "-writable", "!", "-type", "l", "-print", "-o", "!", "-readable", "-prune").stdout.String(); owned != "" {
		t.Errorf("the image's user may change %s", owned)
	}
	// The chart's Job and init container need these of the image.
	inImage("python3", "-c", "import secrets, ssl, urllib.request")
	inImage("sh", "-c", "millrace prepare-s3-volume /tmp/gateway lake && test -d /tmp/gateway/buckets/lake")
}
