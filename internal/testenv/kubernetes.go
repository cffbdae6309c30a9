package testenv

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

const kubernetesToken = "a-test-token"

// APIServer is Kubernetes with no node and no controller: it checks and stores objects, and runs nothing.
// It knows KEDA's ScaledObject, and the Prometheus Operator's ServiceMonitor and PrometheusRule.
type APIServer struct {
	// Config is the path of a kubeconfig file.
	Config  string
	Address string
	client  *http.Client
}

var apiServer = sync.OnceValues(startKubernetes)

// Kubernetes gives the shared API server.
func Kubernetes(t testing.TB) *APIServer {
	t.Helper()
	return orFail(t, apiServer)
}

// Call takes a route like "GET /api/v1/namespaces", and a body in YAML, or in JSON for a PATCH.
func (k *APIServer) Call(ctx context.Context, route, body string) ([]byte, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, "https://"+k.Address+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+kubernetesToken)
	request.Header.Set("Content-Type", "application/yaml")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := k.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s: %s: %s", route, response.Status, answer)
	}
	return answer, err
}

func startKubernetes() (*APIServer, error) {
	program, err := findProgram("kube-apiserver")
	if err != nil {
		return nil, err
	}
	etcd, err := startEtcd()
	if err != nil {
		return nil, err
	}
	identity, roots := TLSIdentity(), x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(identity.Authority))
	k := &APIServer{client: &http.Client{Timeout: time.Minute, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}}
	s, err := start(serverSpec{
		name: "kubernetes", stopSignal: "KILL",
		command: func(dir, port string) ([]string, error) {
			k.Address, k.Config = "127.0.0.1:"+port, filepath.Join(dir, "kubeconfig")
			return []string{
				program, "--etcd-servers=http://" + etcd.Address, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port,
				"--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem", "--token-auth-file=tokens.csv", "--endpoint-reconciler-type=none",
				"--service-account-issuer=tests", "--service-account-key-file=cert.pem", "--service-account-signing-key-file=key.pem",
				"--service-cluster-ip-range=10.0.0.0/16", "--enable-priority-and-fairness=false", "--authorization-mode=RBAC",
			}, k.writeFiles(dir)
		},
		ready: func(context.Context, string) error { return k.has("/readyz") },
	})
	if err != nil {
		return nil, err
	}
	return k, k.defineKinds(s)
}

func (k *APIServer) has(path string) error {
	_, err := k.Call(context.Background(), "GET "+path, "")
	return err
}

func (k *APIServer) writeFiles(dir string) error {
	identity := TLSIdentity()
	return errors.Join(
		writeLines(filepath.Join(dir, "ca.pem"), identity.Authority),
		writeLines(filepath.Join(dir, "cert.pem"), identity.Certificate),
		writeLines(filepath.Join(dir, "key.pem"), identity.Key),
		writeLines(filepath.Join(dir, "tokens.csv"), kubernetesToken+",admin,1,system:masters"),
		writeLines(k.Config, "apiVersion: v1", "kind: Config", "current-context: test",
			fmt.Sprintf("clusters: [{name: test, cluster: {server: %q, certificate-authority: ca.pem}}]", "https://"+k.Address),
			"users: [{name: test, user: {token: "+kubernetesToken+"}}]",
			"contexts: [{name: test, context: {cluster: test, user: test}}]"))
}

func (k *APIServer) defineKinds(s *Server) error {
	paths := map[string]string{
		"keda.sh_scaledobjects.yaml":                 "/apis/keda.sh/v1alpha1/scaledobjects",
		"monitoring.coreos.com_servicemonitors.yaml": "/apis/monitoring.coreos.com/v1/servicemonitors",
		"monitoring.coreos.com_prometheusrules.yaml": "/apis/monitoring.coreos.com/v1/prometheusrules",
	}
	for file := range paths {
		definition, err := PublishedSchema(file)
		if err != nil {
			return err
		}
		if _, err := k.Call(context.Background(), "POST /apis/apiextensions.k8s.io/v1/customresourcedefinitions", string(definition)); err != nil {
			return err
		}
	}
	// Helm finds a kind through discovery, and checks it against the OpenAPI document. Each lags the definition.
	return s.await(func() (err error) {
		for _, path := range paths {
			err = errors.Join(err, k.has(path), k.has(filepath.Dir(path)), k.has("/openapi/v3"+filepath.Dir(path)))
		}
		return err
	})
}

// PublishedSchema reads a file that install-tools.sh took from KEDA's or the Prometheus Operator's module.
func PublishedSchema(name string) ([]byte, error) {
	for _, root := range repositoryRoots() {
		if content, err := os.ReadFile(filepath.Join(root, ".tools", "crds", name)); err == nil {
			return content, nil
		}
	}
	return nil, fmt.Errorf("%s is not installed: `make test` installs it", name)
}

func startEtcd() (*Server, error) {
	program, err := findProgram("etcd")
	if err != nil {
		return nil, err
	}
	return start(serverSpec{
		name: "etcd", stopSignal: "KILL",
		command: func(_, port string) ([]string, error) {
			peer, err := freePort()
			clients, peers := "http://127.0.0.1:"+port, "http://127.0.0.1:"+peer
			return []string{
				program, "--data-dir=data", "--unsafe-no-fsync", "--listen-client-urls=" + clients, "--advertise-client-urls=" + clients,
				"--listen-peer-urls=" + peers, "--initial-advertise-peer-urls=" + peers, "--initial-cluster=default=" + peers,
			}, err
		},
		ready: func(_ context.Context, address string) error { return probeHTTP("http://" + address + "/health") },
	})
}

func probeHTTP(url string) error {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	return nil
}
