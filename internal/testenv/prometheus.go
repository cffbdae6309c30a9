package testenv

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
)

// Prometheus starts a server for one test, and gives its URL. It takes the scrape_configs and a file of rules, in YAML.
func Prometheus(t testing.TB, scrapeConfigs, rules string) string {
	t.Helper()
	program := Program(t, "prometheus")
	return "http://" + ownServer(t, serverSpec{
		name: "prometheus", stopSignal: "KILL",
		command: func(dir, port string) ([]string, error) {
			return []string{program, "--config.file=config.yaml", "--web.listen-address=127.0.0.1:" + port}, errors.Join(
				writeLines(filepath.Join(dir, "rules.yaml"), rules),
				writeLines(filepath.Join(dir, "config.yaml"),
					"global: {scrape_interval: 1s, evaluation_interval: 1s}", "rule_files: [rules.yaml]", "scrape_configs: "+scrapeConfigs))
		},
		ready: func(_ context.Context, address string) error { return probeHTTP("http://" + address + "/-/ready") },
	}).Address
}
