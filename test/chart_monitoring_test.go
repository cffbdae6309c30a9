package test

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/testenv"
)

var (
	seriesSelector = regexp.MustCompile(`\w+\{[^}]*\}`)
	labelInText    = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
)

// prometheus is set up as the Prometheus Operator would, from the release's ServiceMonitor and PrometheusRule.
func (r *release) prometheus() string {
	monitor := r.get("servicemonitors/millrace-metrics")
	endpoint := monitor.list("spec.endpoints")[0]
	var targets []string
	for _, service := range r.all("services") {
		if service.hasLabels(monitor.texts("spec.selector.matchLabels")) {
			for _, p := range r.podsOf(service) {
				address := p.port(service.named("spec.ports", endpoint.text("port")).text("targetPort"))
				targets = append(targets, fmt.Sprintf("{targets: [%q], labels: {pod: %s}}", address, p.name))
			}
		}
	}
	return testenv.Prometheus(r.t, fmt.Sprintf("[{job_name: operator, metrics_path: %s, static_configs: [%s], relabel_configs: %s}]",
		endpoint.text("path"), strings.Join(targets, ", "), strings.ReplaceAll(endpoint.text("relabelings"), "targetLabel", "target_label")),
		r.get("prometheusrules/millrace-alerts").text("spec"))
}

// deployFailingWorkspace has every kind of series: two kinds of trigger, tables, a failure and a tag with no worker.
func deployFailingWorkspace(t *testing.T, env []string) {
	broker := testenv.NATS(t)
	must(testenv.ConnectJetStream(t, broker).CreateStream(t.Context(), jetstream.StreamConfig{Name: "numbers", Subjects: []string{"numbers"}}))
	w := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)", mirrorOf("items"), files{
		"f/p/nats.resource.yaml": fmt.Sprintf("resource_type: nats\nvalue: {servers: [%q]}", broker), "f/p/numbers.nats_trigger.yaml": numbersTrigger(""),
		"f/p/numbers.sql": numbersQuery, "f/p/broken.sql": "-- pipeline\nSELECT error('no')", "f/p/orphan.sql": "-- pipeline\n-- tag nobody\nSELECT 1",
	})
	w.env = env
	w.ok("deploy")
	w.startRun()
	w.await("items", "succeeded")
	w.await("broken", "failed")
}

func TestTheChartsAlertsAndDashboardReadWhatAClusteredFleetExports(t *testing.T) {
	r := newRelease(t)
	r.apply(r.externalStores() + "nats: {replicas: 3}\nserviceMonitor: {enabled: true}\nprometheusRule: {enabled: true}\ngrafanaDashboard: {enabled: true}").expectExit(0)
	r.startPods()
	deployFailingWorkspace(t, r.clientEnv())
	fetch := func(address string) jsonPart {
		t.Helper()
		status, body := send(t, must(http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)))
		if status != http.StatusOK {
			t.Fatalf("%s gave %d: %s", address, status, body)
		}
		return parseJSONPart([]byte(body))
	}
	jetStream := fetch("http://" + r.resolve(r.host("nats"), "8222") + "/jsz")
	jetStream.expect(t, "meta_cluster.cluster_size", "3")
	jetStream.expect(t, "config.sync_always", "true")

	server, job := r.prometheus(), r.namespace+"/millrace"
	// expectSeries waits until a query gives a series that has each label which the text names.
	expectSeries := func(query, text string) {
		t.Helper()
		query = strings.NewReplacer("$job", job, "$__rate_interval", "1m").Replace(query)
		var found []jsonPart
		testenv.Eventually(t, query+" gives a series", func() bool {
			found = fetch(server + "/api/v1/query?query=" + url.QueryEscape(query)).list("data.result")
			return len(found) > 0
		})
		for _, label := range labelInText.FindAllStringSubmatch(text, -1) {
			if found[0].text("metric."+label[1]) == "" {
				t.Errorf("%s has no label %s", query, label[1])
			}
		}
	}
	expectSeries(`sum(up{job="$job"}) == 3`, "")

	dashboard := parseJSONPart([]byte(r.get("configmaps/millrace-dashboard").texts("data")["millrace.json"]))
	contains(t, dashboard.named("templating.list", "job").text("query"), "label_values(millrace_dispatcher_leading, job)")
	panels, rules := dashboard.list("panels"), r.get("prometheusrules/millrace-alerts").list("spec.groups")[0].list("rules")
	if len(panels) == 0 || len(rules) == 0 {
		t.Fatalf("there are %d panels and %d rules", len(panels), len(rules))
	}
	for _, panel := range panels {
		for _, target := range panel.list("targets") {
			expectSeries(target.text("expr"), target.text("legendFormat"))
		}
	}
	threshold := regexp.MustCompile(`^absent\((.*)\)$| (?:>|==) .*`)
	for _, rule := range rules {
		for _, selector := range seriesSelector.FindAllString(rule.text("expr"), -1) {
			expectSeries(selector, "")
		}
		expectSeries(threshold.ReplaceAllString(rule.text("expr"), "$1"), rule.text("annotations"))
	}

	var raised []string
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the alerts are %q", raised)
		}
	})
	testenv.Eventually(t, "just the two troubles raise alerts", func() bool {
		raised = nil
		for _, alert := range fetch(server + "/api/v1/alerts").list("data.alerts") {
			raised = append(raised, alert.text("annotations.summary"))
		}
		slices.Sort(raised)
		return slices.Equal(raised, []string{"Jobs of the tag nobody are queued, and no worker serves it.", "f/p/broken has failed, and has not succeeded since."})
	})
}
