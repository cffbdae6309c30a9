package test

import (
	"encoding/base64"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

const argoHook = "argocd.argoproj.io/hook"

// render is how Argo CD runs Helm: with no cluster to look at.
func (r *release) render(chart, values string) string {
	return helm(r.t, "", values, "template", r.name, chart, "--namespace", r.namespace, "--skip-tests").expectExit(0).stdout.String()
}

func (r *release) kubectlApply(manifests string, flags ...string) {
	w := newWorkspace(r.t, files{"all.yaml": manifests})
	args := []string{"apply", "--kubeconfig", r.api.Config, "--cache-dir", w.dir, "--namespace", r.namespace, "--filename", "all.yaml"}
	launch(r.t, w.dir, nil, testenv.Program(r.t, "kubectl"), append(args, flags...)...).expectExit(0)
}

// runJobs runs each Job's pod with a token of its service account, so that it has only the rights of its Role.
func (r *release) runJobs() {
	host, port, _ := strings.Cut(r.api.Address, ":")
	for _, job := range r.all("jobs") {
		template := job.at("spec.template")
		r.call("POST pods?dryRun=All", `{"metadata": {"name": "p"}, "spec": `+template.text("spec")+"}")
		p := r.newPod(job.text("metadata.name"), template)
		if template.text("spec.automountServiceAccountToken") == "true" {
			const account = "/var/run/secrets/kubernetes.io/serviceaccount"
			token := r.call("POST serviceaccounts/"+template.text("spec.serviceAccountName")+"/token", "spec: {}").text("status.token")
			p.mount(account)
			p.root.write(files{account + "/token": token, account + "/ca.crt": testenv.TLSIdentity().Authority})
		}
		p.env["KUBERNETES_SERVICE_HOST"], p.env["KUBERNETES_SERVICE_PORT"] = host, port
		p.start()
		p.process.expectExit(0)
	}
}

// sync goes in Argo CD's order: the PreSync hooks to their end, and then the rest, with pruning.
func (r *release) sync(manifests string) {
	hooks := slices.DeleteFunc(strings.Split(manifests, "\n---\n"), func(object string) bool { return !strings.Contains(object, argoHook+": PreSync") })
	if len(hooks) > 0 {
		r.kubectlApply(strings.Join(hooks, "\n---\n"))
		r.runJobs()
	}
	r.kubectlApply(manifests, "--prune", "--selector=app.kubernetes.io/instance="+r.name, "--prune-allowlist=core/v1/Secret")
}

// generatedSecret checks that the chart has made five different values, one of them a key of 32 bytes.
func (r *release) generatedSecret() files {
	r.t.Helper()
	secret := r.secret("millrace-secrets")
	if distinct := slices.Compact(slices.Sorted(maps.Values(secret))); len(distinct) != 5 || len(must(base64.StdEncoding.DecodeString(secret["secret-keys"]))) != 32 {
		r.t.Fatalf("the Secret holds %v", secret)
	}
	return secret
}

func (r *release) expectSecret(want files) {
	r.t.Helper()
	if got := r.secret("millrace-secrets"); !maps.Equal(got, want) {
		r.t.Fatalf("the Secret went from %v to %v", want, got)
	}
}

func TestARenderedChartKeepsItsSealedSecretsOverEachApply(t *testing.T) {
	r := newRelease(t)
	manifests := r.render(chartDir(), "")
	if r.render(chartDir(), "") != manifests {
		t.Fatal("two renders differ")
	}
	r.kubectlApply(manifests)
	r.runJobs()
	secret := r.generatedSecret()
	r.startPods()
	w, all := runsAPipeline(t, r.clientEnv()...)

	// Another image needs another Job, since Kubernetes lets none be changed.
	r.sync(r.render(chartDir(), "image: {tag: next}"))
	r.expectSecret(secret)
	for _, p := range r.rollOut() {
		p.awaitProbes()
	}
	keepsItsPipeline(w, all)
}

func TestARenderedChartKeepsTheSecretThatTheFirstChartMade(t *testing.T) {
	r := newRelease(t)
	r.sync(r.render(firstChart(t), ""))
	r.call("PATCH secrets/millrace-secrets", `{"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "app"}}, "data": {"token": null}}`)
	secret := r.secret("millrace-secrets")

	r.sync(r.render(chartDir(), ""))
	if secret["token"] = r.secret("millrace-secrets")["token"]; len(secret["token"]) != 40 {
		t.Errorf("the missing token became %q", secret["token"])
	}
	r.expectSecret(secret)
	marks := r.get("secrets/millrace-secrets").texts("metadata.annotations")
	if marks["argocd.argoproj.io/sync-options"] != "Prune=false,Delete=false" || marks["argocd.argoproj.io/tracking-id"] != "" {
		t.Errorf("Argo CD would prune a Secret with %v", marks)
	}
}
