package test

import (
	"encoding/base64"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// everythingOn turns on each optional object, and keeps the bundled servers.
const everythingOn = `
commonLabels: {team: data}
settings:
  alerts: [{on: [failed], webhook: "${SLACK_URL}"}]
env: {SLACK_URL: {valueFrom: {secretKeyRef: {name: slack, key: url}}}, LIMIT: 10000000, REGION: east}
dispatcher: {mail: {enabled: true}}
workerGroups:
  parked: {replicas: 0, podDisruptionBudget: {enabled: false}, serviceAccount: {create: false}}
  heavy:
    tags: [heavy, gpu&more]
    slots: 2
    env: {SLACK_URL: none}
    resources: {limits: {memory: 32Gi}}
    nodeSelector: {pool: large}
    tolerations: [{key: large, operator: Exists}]
    priorityClassName: system-cluster-critical
    serviceAccount: {name: loader, annotations: {role: arn}}
    scratch: {emptyDir: {sizeLimit: 1Ti}}
    merge: {pod: {hostAliases: [{ip: 10.1.2.3, hostnames: [erp]}]}, container: {livenessProbe: {periodSeconds: 99}}}
    autoscaling: {enabled: true, maxReplicas: 7, behavior: {scaleDown: {stabilizationWindowSeconds: 900}}}
ingress: {enabled: true, className: nginx, hosts: [millrace.example.com], tlsSecretName: site}
networkPolicy: {enabled: true, apiFrom: [{ipBlock: {cidr: 10.0.0.0/8}}]}
serviceMonitor: {enabled: true, labels: {release: prometheus}}
prometheusRule: {enabled: true, without: [MillraceScriptStale]}
grafanaDashboard: {enabled: true}
`

// expectSoundPods has the API server admit a pod of each workload, which needs its service account and the restricted standard.
func (r *release) expectSoundPods(workloads int) {
	r.t.Helper()
	all := r.workloads()
	if len(all) != workloads {
		r.t.Fatalf("there are %d workloads, want %d", len(all), workloads)
	}
	for _, workload := range all {
		r.call("POST pods?dryRun=All", fmt.Sprintf(`{"metadata": {"name": "p"}, "spec": %s}`,
			strings.Replace(workload.text("spec.template.spec"), `"volumes":[`, `"volumes":[{"name":"data","emptyDir":{}},`, 1)))
	}
	for _, budget := range r.all("poddisruptionbudgets") {
		covered := slices.DeleteFunc(slices.Clone(all), func(w jsonPart) bool {
			return !w.at("spec.template").hasLabels(budget.texts("spec.selector.matchLabels"))
		})
		if len(covered) != 1 || covered[0].text("metadata.name") != budget.text("metadata.name") {
			r.t.Errorf("the budget %s covers %d workloads", budget.text("metadata.name"), len(covered))
		}
	}
}

func TestTheChartsValuesReachTheirObjects(t *testing.T) {
	r := newRelease(t)
	r.apply(everythingOn).expectExit(0).says("port-forward service/millrace-dispatcher")
	r.expectSoundPods(7)
	if _, err := r.try("POST pods?dryRun=All", "{metadata: {name: p}, spec: {containers: [{name: c, image: i}]}}"); !strings.Contains(fmt.Sprint(err), "runAsNonRoot") {
		t.Errorf("a pod that may run as root gives %v", err)
	}
	for resource, want := range map[string]int{"poddisruptionbudgets": 3, "ingresses": 1, "networkpolicies": 2, "servicemonitors": 1, "scaledobjects": 1} {
		if got := len(r.all(resource)); got != want {
			t.Errorf("there are %d %s, want %d", got, resource, want)
		}
	}
	heavy := r.get("deployments/millrace-worker-heavy")
	heavy.expect(t, "metadata.labels.team", "data")
	contains(t, heavy.text("spec.template.spec"), `"--tags=heavy,gpu\u0026more","--slots=2"`, `"nodeSelector":{"pool":"large"}`, `"key":"large"`,
		`"resources":{"limits":{"memory":"32Gi"},"requests":{"cpu":"500m"`, `"serviceAccountName":"loader"`, `"terminationGracePeriodSeconds":3600`,
		`{"name":"LIMIT","value":"10000000"}`, `{"name":"SLACK_URL","value":"none"}`, `"sizeLimit":"1Ti"`, `"hostnames":["erp"]`, `"periodSeconds":99`)
	if strings.Contains(heavy.text("spec"), "MILLRACE_TOKEN") {
		t.Error("a worker has the dispatcher's token")
	}
	r.get("serviceaccounts/loader").expect(t, "metadata.annotations.role", "arn")
	parked := r.get("deployments/millrace-worker-parked")
	parked.expect(t, "spec.replicas", "0")
	contains(t, parked.text("spec"), `"--tags=parked","--slots=4"`, `"memory":"4Gi"`, `"secretKeyRef":{"key":"url","name":"slack"}`)
	contains(t, r.get("networkpolicies/millrace-dispatcher").text("spec"), "10.0.0.0/8", `"port":8080`, `"port":2525`)
	if rules := r.get("prometheusrules/millrace-alerts").text("spec"); strings.Contains(rules, "ScriptStale") || !strings.Contains(rules, "ScriptFailed") {
		t.Errorf("the rules are %s", rules)
	}

	scaled := r.get("scaledobjects/millrace-worker-heavy")
	contains(t, scaled.text("spec"), `"maxReplicaCount":7,"minReplicaCount":0`, `"name":"millrace-worker-heavy"`, "tags=heavy%2Cgpu%26more", `"stabilizationWindowSeconds":900`)
	// The definition lets a trigger's metadata hold anything.
	trigger, scalers := scaled.list("spec.triggers")[0], parseJSONPart(must(testenv.PublishedSchema("scalers-schema.json"))).list("scalers")
	scaler := scalers[slices.IndexFunc(scalers, func(s jsonPart) bool { return s.text("type") == trigger.text("type") })]
	for name := range trigger.texts("metadata") {
		if scaler.named("parameters", name).value == nil {
			t.Errorf("KEDA's scaler has no parameter %s", name)
		}
	}
	r.apply(everythingOn + "extraResources: [{apiVersion: keda.sh/v1alpha1, kind: ScaledObject, metadata: {name: typo}, spec: {minReplicas: 1}}]").
		expectExit(1).says("minReplicas")
}

func TestAnUpgradeOfTheChartKeepsPasswordsAndTheAutoscalersCount(t *testing.T) {
	r := newRelease(t)
	r.apply(everythingOn).expectExit(0)
	passwords := r.generatedSecret()
	// An operator adds a key, and KEDA scales a group.
	passwords["secret-keys"] = base64.StdEncoding.EncodeToString(make([]byte, 32)) + "," + passwords["secret-keys"]
	r.call("PATCH secrets/millrace-secrets", fmt.Sprintf(`{"stringData": {"secret-keys": %q}}`, passwords["secret-keys"]))
	r.call("PATCH deployments/millrace-worker-heavy/scale", `{"spec": {"replicas": 5}}`)

	before := r.workloads()
	r.apply(everythingOn, "--set", "settings.retention.runs=90d,workerGroups.parked=null").expectExit(0)
	r.expectSecret(passwords)
	r.get("deployments/millrace-worker-heavy").expect(t, "spec.replicas", "5")
	r.expectSoundPods(6)
	for i, now := range r.workloads() {
		isOurs := strings.Contains(now.text("spec.template.spec.containers"), `"image":"millrace:`)
		if replaced := now.text("spec.template") != before[i].text("spec.template"); replaced != isOurs {
			t.Errorf("after a change of the settings, the pods of %s are replaced: %t", now.text("metadata.name"), replaced)
		}
	}
	r.apply(everythingOn, "--set", "nats.replicas=3").expectExit(1).says("cannot change between one server and a cluster")

	r.apply(everythingOn, "--set", "nats.enabled=false,external.nats.url=nats://none").expectExit(0)
	r.apply(everythingOn, "--set", "nats.replicas=3").expectExit(0)
	r.expectSoundPods(7)

	r.helm("", "uninstall", r.name).expectExit(0)
	r.apply("").expectExit(0)
	r.expectSecret(passwords)
}

func TestTheManualsProductionValuesInstallUnderALongName(t *testing.T) {
	r := newRelease(t)
	r.name = strings.Repeat("long-", 10) + "one"
	values := regexp.MustCompile("(?s)```yaml\n(# production.yaml.*?)```").FindSubmatch(must(os.ReadFile("../docs/deploying.md")))[1]
	r.apply(string(values)).expectExit(0)
	r.expectSoundPods(4)
	if name := "keda-hpa-" + r.all("scaledobjects")[0].text("metadata.name"); len(name) > 63 {
		t.Errorf("KEDA would refuse to make %s", name)
	}
}

func TestEachWayToSignInToNATSRendersFlagsThatTheProgramsHave(t *testing.T) {
	t.Parallel()
	help := launch(t, "", nil, "worker", "--help").expectExit(0)
	for auth, want := range map[string]string{"none": "", "password": "password user", "token": "token", "creds": "creds", "nkey": "nkey"} {
		values := "{nats: {enabled: false}, external: {nats: {url: u, existingSecret: account, auth: " + auth + "}}}"
		rendered := helm(t, "", strings.Replace(values, "existingSecret: account, auth: none", "", 1), "template", chartDir(), "--show-only", "templates/workers.yaml").expectExit(0)
		var flags []string
		for _, variable := range regexp.MustCompile(`name: MILLRACE_NATS_(\w+)`).FindAllStringSubmatch(rendered.stdout.String(), -1) {
			flags = append(flags, strings.ToLower(variable[1]))
			help.says("--nats-" + strings.ToLower(variable[1]) + " ")
			rendered.says("ame: account")
		}
		if got := strings.Join(flags, " "); got != want {
			t.Errorf("%s sets %q, want %q", auth, got, want)
		}
	}
}

func TestTheChartRendersOfflineAndRefusesBadValues(t *testing.T) {
	t.Parallel()
	helm(t, "", "", "lint", "--strict", chartDir()).expectExit(0)
	natsVersion := regexp.MustCompile(`nats-server/v2 v(\S+)`).FindStringSubmatch(readFile("../go.mod"))[1]
	helm(t, "", "", "template", chartDir()).expectExit(0).says("image: nats:" + natsVersion + "-alpine")
	if own := helm(t, "", "existingSecret: mine", "template", chartDir()).expectExit(0).says("name: mine"); strings.Contains(own.stdout.String(), "-secrets") {
		t.Errorf("the generated Secret is still used: %s", own)
	}
	for values, want := range map[string]string{
		"workerGroup: {}":                                   "workerGroup",
		"workerGroups: {Big_One: {}}":                       "Big_One",
		"workerGroups: {a: {slot: 1}}":                      "slot",
		"workerGroups: {a: {slots: 0}}":                     "slots",
		"workerGroups: {a: {tags: ['x,y']}}":                "tags",
		"settings: {lake: {}}":                              "lake",
		"settings: {lakes: {cold: {path: cold}}}":           "Set settings.lakes.cold.catalog",
		"settings: {email: {listen: ':25'}}":                "Set dispatcher.mail.enabled",
		"nats: {replicas: 2}":                               "Use 1, or at least 3",
		"nats: {enabled: false}":                            "Set external.nats.url",
		"external: {nats: {url: 'nats://n'}}":               "Set nats.enabled=false",
		"postgres: {enabled: false}":                        "needs one catalog, and has 0",
		"external: {postgres: {existingSecret: db}}":        "needs one catalog, and has 2",
		"minio: {enabled: false}":                           "one default storage, and there are 0",
		"external: {s3: {bucket: b}}":                       "one default storage, and there are 2",
		"external: {s3: {region: r}}":                       "Set external.s3.bucket",
		"ingress: {enabled: true}":                          "ingress.hosts",
		"prometheusRule: {enabled: true, without: [Other]}": "names Other, which is no alert",

		"{nats: {enabled: false}, external: {nats: {url: u, auth: token}}}":                       "external.nats.existingSecret",
		"{nats: {enabled: false}, external: {nats: {url: u, existingSecret: s}}}":                 "Set external.nats.auth",
		"workerGroups: {a: {autoscaling: {enabled: true, minReplicas: 11}}}":                      "minReplicas 11 above maxReplicas 10",
		"{workerGroups: {a: {}}, workerDefaults: {serviceAccount: {create: true, name: shared}}}": "shared would be created twice",
	} {
		helm(t, "", values, "template", chartDir()).expectExit(1).says(want)
	}
}
