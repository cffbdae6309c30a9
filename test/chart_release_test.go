package test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

var namespaces atomic.Int64

// kubeGroups has the API group of each resource that is not in the core.
var kubeGroups = map[string]string{
	"deployments": "apps/v1", "statefulsets": "apps/v1", "jobs": "batch/v1", "poddisruptionbudgets": "policy/v1",
	"ingresses": "networking.k8s.io/v1", "networkpolicies": "networking.k8s.io/v1", "scaledobjects": "keda.sh/v1alpha1",
	"servicemonitors": "monitoring.coreos.com/v1", "prometheusrules": "monitoring.coreos.com/v1",
}

// helm runs with no repositories, plugins or cluster but those that a test gives it.
func helm(t *testing.T, kubeconfig, values string, args ...string) *process {
	home := newWorkspace(t, files{"values.yaml": values, "no-cluster": ""})
	if kubeconfig == "" {
		kubeconfig = home.path("no-cluster")
	}
	if values != "" {
		args = append(args, "--values", "values.yaml")
	}
	env := []string{"KUBECONFIG=" + kubeconfig, "HELM_KUBEAPISERVER=", "HELM_KUBECONTEXT=", "KUBECACHEDIR=" + home.dir}
	for _, kind := range []string{"CACHE", "CONFIG", "DATA"} {
		env = append(env, "HELM_"+kind+"_HOME="+home.dir)
	}
	return launch(t, home.dir, env, testenv.Program(t, "helm"), args...)
}

func chartDir() string { return must(filepath.Abs("../charts/millrace")) }

// release is the chart in a namespace of its own, which admits only pods that meet the restricted standard.
type release struct {
	t               *testing.T
	api             *testenv.APIServer
	name, namespace string
	pods            []*pod
}

func newRelease(t *testing.T) *release {
	t.Parallel()
	r := &release{t: t, api: testenv.Kubernetes(t), name: "millrace", namespace: fmt.Sprint("data-", namespaces.Add(1))}
	must(r.api.Call(t.Context(), "POST /api/v1/namespaces",
		"metadata: {name: "+r.namespace+", labels: {pod-security.kubernetes.io/enforce: restricted}}"))
	r.call("POST serviceaccounts", "metadata: {name: default}")
	return r
}

// try takes a route in the namespace, like "GET secrets/name".
func (r *release) try(route, body string) ([]byte, error) {
	method, path, _ := strings.Cut(route, " ")
	resource, _, _ := strings.Cut(path, "/")
	group := "/api/v1"
	if kubeGroups[resource] != "" {
		group = "/apis/" + kubeGroups[resource]
	}
	return r.api.Call(r.t.Context(), method+" "+group+"/namespaces/"+r.namespace+"/"+path, body)
}

func (r *release) call(route, body string) jsonPart {
	r.t.Helper()
	answer, err := r.try(route, body)
	noError(r.t, err)
	return parseJSONPart(answer)
}

func (r *release) get(path string) jsonPart { return r.call("GET "+path, "") }

func (r *release) all(resource string) []jsonPart { return r.get(resource).list("items") }

func (r *release) workloads() []jsonPart {
	return append(r.all("statefulsets"), r.all("deployments")...)
}

func (r *release) addSecret(name string, data files) {
	r.call("POST secrets", jsonPart{map[string]any{"metadata": files{"name": name}, "stringData": data}}.String())
}

func (r *release) secret(name string) files {
	var secret struct{ Data map[string][]byte }
	must(0, json.Unmarshal([]byte(r.get("secrets/"+name).String()), &secret))
	data := files{}
	for key, value := range secret.Data {
		data[key] = string(value)
	}
	return data
}

func (r *release) helm(values string, args ...string) *process {
	return helm(r.t, r.api.Config, values, append(args, "--namespace", r.namespace)...)
}

// apply installs or upgrades.
func (r *release) apply(values string, flags ...string) *process {
	return r.helm(values, append([]string{"upgrade", "--install", r.name, chartDir()}, flags...)...)
}
