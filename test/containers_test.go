package test

import (
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

var (
	addressInURL = regexp.MustCompile(`(//|@)([a-z][a-z0-9.-]*):(\d+)`)
	absolutePath = regexp.MustCompile(`(^|[\s="])/[\w./-]+`)
)

// container is a process that stands in for one. It gets the command, the variables and the files that it was
// described with. Only two things change: names of hosts become loopback addresses, and mounts become temporary folders.
type container struct {
	t        *testing.T
	name, ip string
	// resolve gives the address behind a host's name and port.
	resolve func(host, port string) string
	root    *workspace
	// mounts has the folder behind each path.
	mounts  map[string]string
	env     map[string]string
	process *process
}

func newContainer(t *testing.T, name string, resolve func(host, port string) string) *container {
	return &container{
		t: t, name: name, ip: must(testenv.ReserveHost()), resolve: resolve,
		root: &workspace{t: t, dir: t.TempDir()}, mounts: map[string]string{}, env: map[string]string{},
	}
}

func (c *container) address(port string) string { return net.JoinHostPort(c.ip, port) }

func (c *container) mount(path string) {
	c.mounts[path] = c.root.path(path)
	noError(c.t, os.MkdirAll(c.root.path(path), 0o755))
}

// stop leaves it to be started again, with the same files and other variables.
func (c *container) stop() {
	c.process.signal(syscall.SIGTERM)
	testenv.Eventually(c.t, c.name+" stops", c.process.hasExited)
	clear(c.env)
}

// localise fails the test for a path that is in no mount, since the image has nothing there or may not write it.
func (c *container) localise(text string) string {
	text = absolutePath.ReplaceAllStringFunc(text, func(match string) string {
		before, path, _ := strings.Cut(match, "/")
		for mount, folder := range c.mounts {
			if rest, isInside := strings.CutPrefix("/"+path+"/", mount+"/"); isInside {
				return before + filepath.Join(folder, rest)
			}
		}
		c.t.Fatalf("%s names /%s, which is in none of its mounts", c.name, path)
		return ""
	})
	text = addressInURL.ReplaceAllStringFunc(text, func(match string) string {
		parts := addressInURL.FindStringSubmatch(match)
		if parts[2] == "localhost" {
			return parts[1] + c.address(parts[3])
		}
		return parts[1] + c.resolve(parts[2], parts[3])
	})
	return strings.ReplaceAll(text, "0.0.0.0:", c.ip+":")
}

func (c *container) start(command []string) {
	if command[0] == "postgres" {
		testenv.PostgresContainer(c.t, c.ip, c.env, command)
	} else {
		c.process = c.exec(command)
	}
}

func (c *container) exec(command []string) *process {
	path := []string{binDir}
	for _, name := range []string{"nats-server", "minio", "versitygw", "initdb"} {
		path = append(path, filepath.Dir(testenv.Program(c.t, name)))
	}
	env := []string{"PATH=" + strings.Join(append(path, os.Getenv("PATH")), ":"), "PGHOST=" + c.ip}
	for _, name := range slices.Sorted(maps.Keys(c.env)) {
		env = append(env, name+"="+c.env[name])
	}
	var line []string
	for _, word := range command {
		line = append(line, c.localise(word))
	}
	return launch(c.t, c.root.dir, env, "/usr/bin/env", line...)
}

// awaitCheck gives up at once if the container has ended.
func (c *container) awaitCheck(what string, passes func() bool) {
	c.t.Helper()
	testenv.Eventually(c.t, c.name+" passes its "+what, func() bool {
		if c.process != nil && c.process.hasExited() {
			c.t.Fatalf("%s has ended: %s", c.name, c.process)
		}
		return passes()
	})
}

// runsAPipeline deploys one that needs the catalog, the storage and the secret keys.
func runsAPipeline(t *testing.T, env ...string) (*workspace, runs) {
	w := newWorkspace(t, ingestion(`
# pipeline
import wmill

def main():
    wmill.write_s3_file("s3:///landing/events.jsonl", b'{"id": %d}' % len(wmill.get_variable("f/p/key")))
`))
	w.write(files{"f/p/key.variable.yaml": "value: seventeen-letters\nis_secret: true"})
	w.env = env
	w.ok("deploy")
	all := w.run().expect("extract:succeeded events:succeeded total:succeeded")
	w.expectRows("SELECT id, n FROM events, total", "17,1")
	return w, all
}
