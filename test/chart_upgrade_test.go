package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// firstDeployment has the chart and the Compose file of the first release. The tests run them with today's programs.
func firstDeployment(t *testing.T) *workspace {
	return openStored(t, must(filepath.Abs("testdata/stored/deployment-1.tar.gz")))
}

func firstChart(t *testing.T) string { return firstDeployment(t).path("charts/millrace") }

// keepsItsPipeline follows runsAPipeline and an upgrade. It needs the lake's files, the sealed secret, the logs and the objects' metadata.
func keepsItsPipeline(w *workspace, before runs) {
	w.expectRows("SELECT id, n FROM events, total", "17,1")
	w.ok("runs", "logs", before.only("extract").ID)
	contains(w.t, w.run("--from", "events").only("events").Reason, "already loaded")
	w.run().expect("extract:succeeded events:succeeded total:succeeded")
	w.expectRows("SELECT id, n FROM events, total", "17,2 17,2")
	w.ok("ducklake", "maintain")
	w.ok("ducklake", "verify")
}

// rollOut replaces each pod whose template has changed. The new one has the old one's volumes and address.
func (r *release) rollOut() (replaced []*pod) {
	for _, workload := range r.workloads() {
		for _, p := range r.pods {
			if template := workload.at("spec.template"); strings.HasPrefix(p.name, workload.text("metadata.name")+"-") && p.template.String() != template.String() {
				p.template, p.main = template, template.list("spec.containers")[0]
				replaced = append(replaced, p)
			}
		}
	}
	for _, p := range slices.Backward(replaced) {
		p.stop()
	}
	for _, p := range replaced {
		p.start()
	}
	return replaced
}

func TestAnUpgradeFromTheFirstChartKeepsItsObjectsAndItsSecretWithoutMinIO(t *testing.T) {
	r := newRelease(t)
	const values = "minio: {persistence: {size: 5Gi}, resources: {limits: {memory: 1Gi}}, nodeSelector: {disk: ssd}}"
	r.helm(values, "install", r.name, firstChart(t)).expectExit(0)
	r.startPods()
	w, all := runsAPipeline(t, r.clientEnv()...)
	secret := r.secret("millrace-secrets")

	// This way of upgrading carries the old chart's defaults over, and has none of the new one's.
	r.apply("", "--reuse-values").expectExit(0)
	for _, p := range r.rollOut() {
		p.awaitProbes()
	}
	server := r.get("statefulsets/millrace-minio").text("spec")
	contains(t, server, `"storage":"5Gi"`, `"memory":"1Gi"`, `"disk":"ssd"`)
	if strings.Contains(server, "minio/minio") {
		t.Fatalf("MinIO must still be pulled: %s", server)
	}
	r.expectSecret(secret)
	keepsItsPipeline(w, all)

	r.apply(values).expectExit(0)
	r.get("statefulsets/millrace-minio").expect(t, "spec", server)
	r.apply(values, "--set", "minio.image.repository=mirror.example.com/minio").expectExit(0)
	r.rollOut()[0].process.expectExit(1).says("MinIO would lack its objects")
}

func TestValuesThatWereWrittenForMinIOKeepIt(t *testing.T) {
	t.Parallel()
	const tag = "RELEASE.2025-09-07T16-13-09Z"
	tested := regexp.MustCompile(`versitygw_version=(\S+)`).FindSubmatch(must(os.ReadFile("../scripts/install-tools.sh")))[1]
	gateway := fmt.Sprintf("ghcr.io/versity/versitygw:v%s", tested)
	for values, want := range map[string]string{
		"{}": gateway,
		"{image: {repository: quay.io/minio/minio, tag: " + tag + "}}": gateway,
		"{merge: {container: {livenessProbe: {periodSeconds: 9}}}}":    gateway,
		"{server: versitygw, image: {repository: mirror/minio}}":       gateway,
		"{gatewayImage: {repository: mirror/s3}}":                      fmt.Sprintf("mirror/s3:v%s", tested),
		"{image: {repository: mirror/s3}}":                             "mirror/s3:" + tag,
		"{image: {tag: older}}":                                        "quay.io/minio/minio:older",
		"{image: {pullPolicy: Never}}":                                 "quay.io/minio/minio:" + tag,
		"{merge: {container: {env: [{name: MINIO_X, value: z}]}}}":     "quay.io/minio/minio:" + tag,
		"{server: minio}": "quay.io/minio/minio:" + tag,
	} {
		command := "exec minio server"
		if strings.Contains(want, ":v") {
			command = "prepare-s3-volume"
		}
		helm(t, "", "minio: "+values, "template", chartDir(), "--show-only", "templates/minio.yaml").expectExit(0).says("image: "+want+"\n", command)
	}
	for _, merge := range []string{
		"container: {image: mirror/s3}", "container: {command: [start]}", "container: {args: [--quiet]}", "container: {envFrom: [{secretRef: {name: s3}}]}",
		"container: {livenessProbe: {httpGet: {path: /minio/health/live}}}", "pod: {serviceAccountName: MinIO}",
	} {
		rendered := helm(t, "", "minio: {merge: {"+merge+"}}", "template", chartDir(), "--show-only", "templates/minio.yaml").expectExit(0).stdout.String()
		if !strings.Contains(rendered, "MINIO_ROOT_USER") || strings.Contains(rendered, "prepare-s3-volume") {
			t.Errorf("%s leaves MinIO: %s", merge, rendered)
		}
	}
	helm(t, "", "minio: {merge: {pod: {initContainers: [{name: own, image: i}]}}}", "template", chartDir()).expectExit(0).says("name: own\n", "name: prepare\n")
}
