package test

import (
	"fmt"
	"net/http"
	"net/smtp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nkeys"

	"github.com/millrace/millrace/internal/testenv"
)

func TestTheChartsDefaultsRunAPipelineAndPassItsOwnTest(t *testing.T) {
	r := newRelease(t)
	r.apply("").expectExit(0)
	// NATS would take this for a number, were it not quoted.
	r.call("PATCH secrets/millrace-secrets", `{"stringData": {"nats-password": "2Kabc"}}`)
	r.startPods()
	w, all := runsAPipeline(t, r.clientEnv()...)
	if name := all.only("total").Worker; name != "millrace-worker-default-0" {
		t.Errorf("the worker's name is %s", name)
	}
	w.exits(1, "runs", "list", "--token", "wrong").says("token")
	r.helmTest(0).says("storage default", "lake main", "millrace-worker-default-0")

	worker := r.podsOf(r.get("services/millrace-workers"))[0].process
	terminate(worker)
	r.helmTest(1).says("The group default has no ready worker.")
}

// externalStores puts the address of a database and the keys of a bucket in Secrets, and gives the lines of `external` that name them.
func (r *release) externalStores() string {
	bucket := testenv.S3(r.t)
	r.addSecret("database", files{"uri": testenv.Postgres(r.t)})
	r.addSecret("bucket", files{"access-key": bucket.AccessKey, "secret-key": bucket.SecretKey})
	return fmt.Sprintf(`
postgres: {enabled: false}
minio: {enabled: false}
external:
  postgres: {existingSecret: database, keys: {url: uri}}
  s3: {bucket: %s, prefix: prod, region: %s, endpoint: %q, existingSecret: bucket}
`, bucket.Bucket, bucket.Region, bucket.Endpoint)
}

func TestTheChartUsesExternalServersAndScalesAGroupFromZero(t *testing.T) {
	r := newRelease(t)
	identity, user := testenv.TLSIdentity(), must(nkeys.CreateUser())
	certificate := files{"ca.crt": identity.Authority, "tls.crt": identity.Certificate, "tls.key": identity.Key}
	r.addSecret("certificate", certificate)
	r.addSecret("nats-user", files{"seed.nk": string(must(user.Seed()))})
	g := newGate(t)
	w := newWorkspace(t, certificate)
	nats := testenv.NATSServer(t, fmt.Sprintf("authorization {users: [{nkey: %s}]}\ntls {cert_file: \"%s\", key_file: \"%s\", ca_file: \"%s\", verify: true}",
		must(user.PublicKey()), w.path("tls.crt"), w.path("tls.key"), w.path("ca.crt")))
	r.apply(r.externalStores() + fmt.Sprintf(`  nats: {url: "tls://%s", auth: nkey, existingSecret: nats-user, tls: {existingSecret: certificate, clientCertificate: true}}
nats: {enabled: false}
settings:
  workspace: prod
  alerts: [{on: [failed], webhook: "${HOOK}"}]
env: {HOOK: %q}
dispatcher: {replicas: 1, tls: {existingSecret: certificate}, service: {port: 443}, mail: {enabled: true}}
workerGroups:
  default: null
  elastic: {tags: [default, a&b], slots: 3, autoscaling: {enabled: true}}
`, nats.Address, newReceiver(t).URL)).expectExit(0)
	r.call("PATCH deployments/millrace-worker-elastic/scale", `{"spec": {"replicas": 0}}`)
	r.startPods()
	if len(r.pods) != 1 {
		t.Fatalf("there are %d pods, want only the dispatcher", len(r.pods))
	}
	dispatcher := r.pods[0]
	r.helmTest(0)
	testenv.Eventually(t, "the Service takes mail", func() bool {
		client, err := smtp.Dial(r.resolve(r.host("dispatcher"), "25"))
		return err == nil && client.Quit() == nil
	})

	// The certificate is for 127.0.0.1, where the relay listens.
	relay := testenv.NewRelay(t, r.resolve(r.host("dispatcher"), "443"))
	w.env = []string{"MILLRACE_SERVER=https://" + relay.Address, "MILLRACE_CA_CERT=" + w.path("ca.crt"), "MILLRACE_TOKEN=" + r.secret("millrace-secrets")["token"]}
	w.write(files{"f/p/wait.py": "# pipeline\n# tag a&b\ndef main():\n    " + g.python(), "f/p/t.sql": table("t", "", "SELECT 1 AS n")})
	w.ok("deploy")

	scaler := r.get("scaledobjects/millrace-worker-elastic").list("spec.triggers")[0].at("metadata")
	scaler.expect(t, "targetValue", "3")
	awaitDemand := func(want string) {
		t.Helper()
		testenv.Eventually(t, "KEDA would read "+want, func() bool {
			status, body := send(t, must(http.NewRequestWithContext(t.Context(), http.MethodGet, dispatcher.localise(scaler.text("url")), nil)))
			return status == http.StatusOK && parseJSONPart([]byte(body)).text(scaler.text("valueLocation")) == want
		})
	}
	awaitDemand("0")
	run := w.startRun()
	awaitDemand("2")
	worker := r.scale(r.get("deployments/millrace-worker-elastic"), 1)[0]
	worker.start()
	worker.awaitProbes()
	g.await(t, 1)
	awaitDemand("1")

	worker.process.signal(syscall.SIGTERM)
	worker.process.awaitOutput("draining")
	if !worker.passes("livenessProbe") {
		t.Error("a worker that finishes its jobs counts as dead")
	}
	g.open()
	worker.process.expectExit(0)
	if all := run.expectExit(0).runs().expect("t:succeeded wait:succeeded"); all.only("wait").Attempts != 1 {
		t.Errorf("the runs are %+v", all.Runs)
	}
	awaitDemand("0")
	w.expectRows("FROM t", "1")
	if settings := r.get("configmaps/millrace-settings").text("data"); strings.Contains(settings, "postgres://") || strings.Contains(settings, r.secret("bucket")["secret-key"]) {
		t.Errorf("the ConfigMap holds a secret: %s", settings)
	}
}
