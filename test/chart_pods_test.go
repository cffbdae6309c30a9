package test

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

var variableReference = regexp.MustCompile(`\$\(\w+\)`)

// pod does for one pod what a kubelet would, with what the API server holds.
type pod struct {
	*container
	release *release
	// template has the metadata and the spec, and main is its one container.
	template, main jsonPart
	// service is that of a StatefulSet, under which the pod has a name of its own.
	service string
	claims  []jsonPart
}

func (r *release) newPod(name string, template jsonPart) *pod {
	return &pod{container: newContainer(r.t, name, r.resolve), release: r, template: template, main: template.list("spec.containers")[0]}
}

// scale plans a workload's pods, as its controller would.
func (r *release) scale(workload jsonPart, replicas int) (added []*pod) {
	for i := range replicas {
		p := r.newPod(fmt.Sprintf("%s-%d", workload.text("metadata.name"), i), workload.at("spec.template"))
		p.service, p.claims = workload.text("spec.serviceName"), workload.list("spec.volumeClaimTemplates")
		added = append(added, p)
	}
	r.pods = append(r.pods, added...)
	return added
}

// startPods starts all at once, in no helpful order, and waits until each passes its three probes.
func (r *release) startPods() {
	for _, workload := range slices.Backward(r.workloads()) {
		r.scale(workload, must(strconv.Atoi(workload.text("spec.replicas"))))
	}
	for _, p := range r.pods {
		p.start()
	}
	for _, p := range r.pods {
		p.awaitProbes()
	}
}

func (r *release) podsOf(service jsonPart) []*pod {
	return slices.DeleteFunc(slices.Clone(r.pods), func(p *pod) bool { return !p.template.hasLabels(service.texts("spec.selector")) })
}

// resolve does the work of the cluster's DNS and of a Service.
func (r *release) resolve(host, port string) string {
	name, isLocal := strings.CutSuffix(host, "."+r.namespace+".svc.cluster.local")
	if !isLocal {
		r.t.Fatalf("%s is no name in the release's namespace", host)
	}
	labels := strings.Split(name, ".")
	service := r.get("services/" + labels[len(labels)-1])
	for _, p := range r.podsOf(service) {
		for _, offered := range service.list("spec.ports") {
			if offered.text("port") == port && (len(labels) == 1 || name == p.name+"."+p.service) {
				return p.port(offered.text("targetPort"))
			}
		}
	}
	r.t.Fatalf("no pod answers at %s:%s", host, port)
	return ""
}

// host is the full name of one of the release's Services.
func (r *release) host(suffix string) string {
	return r.name + "-" + suffix + "." + r.namespace + ".svc.cluster.local"
}

// clientEnv leads the command line to the release.
func (r *release) clientEnv() []string {
	return []string{"MILLRACE_SERVER=http://" + r.resolve(r.host("dispatcher"), "8080"), "MILLRACE_TOKEN=" + r.secret(r.name + "-secrets")["token"]}
}

func (p *pod) port(name string) string {
	return p.address(p.main.named("ports", name).text("containerPort"))
}

func (p *pod) start() {
	for _, mount := range p.main.list("volumeMounts") {
		p.mount(mount.text("mountPath"))
	}
	for _, mount := range p.main.list("volumeMounts") {
		for name, content := range p.volumeFiles(mount.text("name")) {
			p.root.write(files{path.Join(mount.text("mountPath"), name): content})
		}
	}
	for _, variable := range p.main.list("env") {
		p.env[variable.text("name")] = p.valueOf(variable)
	}
	for _, first := range p.template.list("spec.initContainers") {
		if first.text("volumeMounts") != p.main.text("volumeMounts") {
			p.t.Fatalf("the containers of %s have different mounts", p.name)
		}
		p.exec(append(first.words("command"), first.words("args")...)).expectExit(0)
	}
	p.container.start(append(p.main.words("command"), p.main.words("args")...))
}

func (p *pod) volumeFiles(name string) files {
	volume, content := p.template.named("spec.volumes", name), files{}
	switch {
	case volume.text("configMap") != "":
		for file, text := range p.release.get("configmaps/" + volume.text("configMap.name")).texts("data") {
			content[file] = p.localise(text)
		}
	case volume.text("secret.items") != "":
		for _, item := range volume.list("secret.items") {
			content[item.text("path")] = p.secretValue(volume.text("secret.secretName"), item.text("key"))
		}
	case volume.text("secret") != "":
		return p.release.secret(volume.text("secret.secretName"))
	case volume.text("emptyDir") == "" && !slices.ContainsFunc(p.claims, func(c jsonPart) bool { return c.text("metadata.name") == name }):
		p.t.Fatalf("%s mounts the unknown volume %s", p.name, name)
	}
	return content
}

func (p *pod) secretValue(secret, key string) string {
	value, found := p.release.secret(secret)[key]
	if !found {
		p.t.Fatalf("%s reads the key %s, which the Secret %s lacks", p.name, key, secret)
	}
	return value
}

func (p *pod) valueOf(variable jsonPart) string {
	if source := variable.at("valueFrom.secretKeyRef"); source.value != nil {
		return p.secretValue(source.text("name"), source.text("key"))
	}
	if variable.text("valueFrom.fieldRef.fieldPath") == "metadata.name" {
		return p.name
	}
	return variableReference.ReplaceAllStringFunc(p.localise(variable.text("value")), func(reference string) string {
		return cmp.Or(p.env[strings.Trim(reference, "$()")], reference)
	})
}

func (p *pod) awaitProbes() {
	for _, kind := range []string{"startupProbe", "livenessProbe", "readinessProbe"} {
		p.awaitCheck(kind, func() bool { return p.passes(kind) })
	}
}

func (p *pod) passes(kind string) bool {
	switch probe := p.main.at(kind); {
	case probe.text("httpGet") != "":
		response, err := (&http.Client{Timeout: 10 * time.Second}).Get("http://" + p.port(probe.text("httpGet.port")) + probe.text("httpGet.path"))
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	case probe.text("tcpSocket") != "":
		conn, err := net.Dial("tcp", p.port(probe.text("tcpSocket.port")))
		return err == nil && conn.Close() == nil
	case probe.text("exec") != "":
		return p.exec(probe.words("exec.command")).succeeded()
	}
	p.t.Fatalf("%s has no %s", p.name, kind)
	return false
}

// helmTest runs `helm test` and the pod that it makes, which must both end with the status. It returns the pod's process.
func (r *release) helmTest(status int) *process {
	r.t.Helper()
	route := "pods/" + r.name + "-test"
	earlier, _ := r.try("GET "+route, "")
	command := r.helm("", "test", r.name)
	var object jsonPart
	testenv.Eventually(r.t, "helm makes the test's pod", func() bool {
		answer, err := r.try("GET "+route, "")
		if command.hasExited() {
			r.t.Fatal(command)
		} else if err == nil {
			object = parseJSONPart(answer)
		}
		return err == nil && !strings.Contains(string(earlier), object.text("metadata.uid"))
	})
	p := r.newPod(r.name+"-test", object)
	p.start()
	p.process.expectExit(status)
	r.call("PATCH "+route+"/status", fmt.Sprintf(`{"status": {"phase": %q}}`, []string{"Succeeded", "Failed"}[status]))
	command.expectExit(status)
	return p.process
}
