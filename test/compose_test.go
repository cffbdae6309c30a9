package test

import (
	"encoding/base64"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

const composeToken = "a-token"

// composeProject does for a Compose file what a container engine would.
type composeProject struct {
	*workspace
	project    jsonPart
	containers map[string]*container
	// volumes are the named volumes' folders.
	volumes map[string]string
}

func newComposeProject(t *testing.T) *composeProject {
	t.Parallel()
	env := "SERVERS_PASSWORD=1234abcd\nMILLRACE_TOKEN=" + composeToken + "\nMILLRACE_SECRET_KEYS=" + base64.StdEncoding.EncodeToString(make([]byte, 32))
	return &composeProject{workspace: newWorkspace(t, files{".env": env}), containers: map[string]*container{}, volumes: map[string]string{}}
}

func (c *composeProject) config(file string) *process {
	c.write(files{"compose.yaml": readFile(file)})
	return launch(c.t, c.dir, nil, testenv.Program(c.t, "docker-compose"), "config", "--format", "json")
}

// up stops each service that has changed, as Compose does before it starts any, and gives the variables that lead to the API.
func (c *composeProject) up(file string) []string {
	before := c.project
	// The output is itself a Compose file, in which a dollar is doubled.
	c.project = parseJSONPart([]byte(strings.ReplaceAll(c.config(file).expectExit(0).stdout.String(), "$$", "$")))
	waiting := map[string]bool{}
	for name, service := range c.project.texts("services") {
		if old := c.containers[name]; old == nil {
			c.containers[name] = newContainer(c.t, name, func(host, port string) string { return c.containers[host].address(port) })
		} else if service == before.text("services."+name) && !strings.Contains(service, `"millrace:compose"`) {
			continue
		} else {
			old.stop()
		}
		waiting[name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(waiting)) {
		c.startService(name, waiting)
	}
	for _, name := range []string{"dispatcher", "worker"} {
		c.containers[name].awaitCheck("health check", func() bool {
			return c.containers[name].exec(c.project.words("services." + name + ".healthcheck.test")[1:]).succeeded()
		})
	}
	published := c.project.list("services.dispatcher.ports")[0]
	published.expect(c.t, "host_ip", "127.0.0.1")
	return []string{"MILLRACE_SERVER=http://" + c.containers["dispatcher"].address(published.text("target")), "MILLRACE_TOKEN=" + composeToken}
}

func (c *composeProject) startService(name string, waiting map[string]bool) {
	if !waiting[name] {
		return
	}
	waiting[name] = false
	service, own := c.project.at("services."+name), c.containers[name]
	for other, condition := range service.texts("depends_on") {
		if c.startService(other, waiting); strings.Contains(condition, "service_completed_successfully") {
			c.containers[other].process.expectExit(0)
		}
	}
	if strings.HasPrefix(service.text("image"), "millrace:") {
		own.mount("/var/lib/millrace")
	} else {
		own.env["HOME"] = own.root.dir
	}
	for _, volume := range service.list("volumes") {
		source := volume.text("source")
		if c.volumes[source] == "" {
			c.volumes[source] = c.t.TempDir()
		}
		own.mounts[volume.text("target")] = c.volumes[source]
	}
	for _, file := range service.list("configs") {
		own.mount(path.Dir(file.text("target")))
		own.root.write(files{file.text("target"): own.localise(c.project.text("configs." + file.text("source") + ".content"))})
	}
	for variable, value := range service.texts("environment") {
		own.env[variable] = own.localise(value)
	}
	own.start(append(service.words("entrypoint"), service.words("command")...))
}

func TestTheComposeFilesFleetRunsAPipeline(t *testing.T) {
	c := newComposeProject(t)
	runsAPipeline(t, c.up("../compose.yaml")...)
	chart := readFile("../charts/millrace/values.yaml")
	for name := range c.containers {
		if repository, tag, _ := strings.Cut(c.project.text("services."+name+".image"), ":"); repository != "millrace" {
			contains(t, chart, fmt.Sprintf("{repository: %s, tag: %s}", repository, tag))
		}
	}
	c.write(files{".env": ""})
	c.config("../compose.yaml").expectExit(1).says("put one in .env")
}

func TestAnUpgradeFromTheFirstComposeFileKeepsItsObjectsWithoutMinIO(t *testing.T) {
	c := newComposeProject(t)
	w, all := runsAPipeline(t, c.up(firstDeployment(t).path("compose.yaml"))...)
	c.up("../compose.yaml")
	if services := c.project.text("services"); strings.Contains(services, "minio/minio") {
		t.Errorf("MinIO must still be pulled: %s", services)
	}
	keepsItsPipeline(w, all)
}
