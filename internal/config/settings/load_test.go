package settings_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func write(t *testing.T, name, content string) (folder string) {
	t.Helper()
	folder = t.TempDir()
	testenv.Check(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	return folder
}

func TestDefaults(t *testing.T) {
	for _, name := range []string{"unrelated.txt", "millrace.yaml"} {
		root := write(t, name, "# nothing\n")
		s := testenv.Must(settings.Load(root, ""))
		state := filepath.Join(root, ".millrace")
		want := settings.Lake{Catalog: state + "/lake/main.sqlite", Storage: "default", Path: "lake/main"}
		if s.Lakes["main"] != want || s.Storages["default"].Path != state+"/storage" || s.History != state+"/lake/history.sqlite" || s.Workspace != "default" {
			t.Errorf("with %s: got %+v", name, s)
		}
	}
}

func TestEverySetting(t *testing.T) {
	t.Setenv("TEST_SECRET", "a: #b")
	folder := write(t, "prod.yml", "\uFEFF"+strings.ReplaceAll(`workspace: shop
reads_trigger: true
storages:
  default: {path: ./data}
  cold: &cold {bucket: old, prefix: /raw/, region: r, endpoint: "http://127.0.0.1:1/", access_key: k, secret_key: "${TEST_SECRET}"}
  colder: {<<: *cold, bucket: older}
lakes:
  main: {catalog: "postgres://me@db/lake", storage: cold}
  side: {catalog: side.sqlite, path: /side/}
datatables:
	main: {url: "postgresql://me@db/app"}
warehouses:
  dwh: {url: "postgres://me@db/dwh"}
variables:
  f/shop/pin: 0042
  f/shop/template: $${HOME}
retention: {runs: 2d}
limits: {engine_memory: 2GiB, upload: 512MB, requests_per_second: 40}
`, "\n", "\r\n"))
	got := testenv.Must(settings.Load("/work space", filepath.Join(folder, "prod.yml")))
	cold := settings.Storage{Bucket: "old", Prefix: "raw", Region: "r", Endpoint: "http://127.0.0.1:1", AccessKey: "k", SecretKey: "a: #b"}
	colder := cold
	colder.Bucket = "older"
	want := &settings.Settings{
		File: folder + "/prod.yml", StateDir: "/work space/.millrace", Workspace: "shop", ReadsTrigger: true,
		Storages: map[string]settings.Storage{"default": {Path: folder + "/data"}, "cold": cold, "colder": colder},
		Lakes: map[string]settings.Lake{
			"main": {Catalog: "postgres://me@db/lake", Storage: "cold", Path: "lake/main"},
			"side": {Catalog: folder + "/side.sqlite", Storage: "default", Path: "side"},
		},
		DataTables: map[string]settings.Database{"main": {URL: "postgresql://me@db/app"}},
		Warehouses: map[string]settings.Database{"dwh": {URL: "postgres://me@db/dwh"}},
		Variables:  map[string]string{"f/shop/pin": "0042", "f/shop/template": "${HOME}"},
		History:    "postgres://me@db/lake",
		Retention:  settings.Retention{Runs: 48 * time.Hour, Snapshots: 7 * 24 * time.Hour, Files: time.Hour},
		Limits:     settings.Limits{EngineMemory: 2 << 30, Upload: 512 << 20, RequestsPerSecond: 40},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestAzureAndGCS(t *testing.T) {
	const account = `{"type": "service_account", "client_email": "a@b", "private_key": "pem"}`
	t.Setenv("TEST_ACCOUNT", account)
	root := write(t, "key.json", account)
	err := os.WriteFile(filepath.Join(root, "millrace.yaml"), []byte(`storages:
  real: {azure: {account: acme, container: raw, key: aGk=, prefix: /p/}}
  emulated: {azure: {account: acme, container: raw, key: aGk=}, prefix: p, endpoint: "http://127.0.0.1:1"}
  inline: {gcs: {bucket: raw, credentials: "${TEST_ACCOUNT}", hmac_key: k, hmac_secret: s}}
  file: {prefix: p, gcs: {bucket: raw, credentials: key.json}}
  pod: {azure: {account: acme, container: raw}}
  keyless: {gcs: {bucket: raw}}
  open: {gcs: {bucket: raw, endpoint: "http://127.0.0.1:1/storage/v1/"}}
lakes:
  a: {storage: real, path: same}
  b: {storage: emulated, path: same}
  c: {storage: file, path: same}
`), 0o600)
	testenv.Check(t, err)
	s := testenv.Must(settings.Load(root, ""))
	delete(s.Storages, "default")
	want := map[string]settings.Storage{
		"real":     {Service: settings.Azure, Account: "acme", Bucket: "raw", SecretKey: "aGk=", Prefix: "p"},
		"emulated": {Service: settings.Azure, Account: "acme", Bucket: "raw", SecretKey: "aGk=", Prefix: "p", Endpoint: "http://127.0.0.1:1/acme"},
		"inline":   {Service: settings.GCS, Bucket: "raw", Credentials: account, AccessKey: "k", SecretKey: "s"},
		"file":     {Service: settings.GCS, Bucket: "raw", Credentials: account, Prefix: "p"},
		"pod":      {Service: settings.Azure, Account: "acme", Bucket: "raw"},
		"keyless":  {Service: settings.GCS, Bucket: "raw", Credentials: settings.DefaultCredentials},
		"open":     {Service: settings.GCS, Bucket: "raw", Endpoint: "http://127.0.0.1:1"},
	}
	if diff := cmp.Diff(want, s.Storages); diff != "" {
		t.Error(diff)
	}
	if got, want := s.Storages["real"].String(), "az://raw/p/ at https://acme.blob.core.windows.net"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFaultsNameLineCauseAndFix(t *testing.T) {
	for content, want := range map[string]string{
		"\nstorage: {}":                                                      "unknown setting \"storage\"\n  fix: did you mean \"storages\"?",
		"lakes:\n  main: {catalogue: x}":                                     `did you mean "catalog"?`,
		"variables:\n  a: ${MILLRACE_TEST_UNSET}":                            "${MILLRACE_TEST_UNSET}, which is not set",
		"\nworkspace: a.b":                                                   "cannot be the name of a workspace",
		"\nreads_trigger: maybe":                                             "write true or false",
		"storages:\n  a: {path: ~/data}":                                     "write ${HOME}",
		"\nlimits: {requests_per_second: 0}":                                 "a whole number from 1",
		"\nlimits: {upload: 10}":                                             "at least 1MiB",
		"workspace: a\nworkspace: b":                                         "already defined",
		"\nlakes: [main]":                                                    "must be a mapping",
		"retention:\n  runs: 1w":                                             "not a duration",
		"storages:\n  a: {}":                                                 "says nowhere",
		"storages:\n  a: {path: x, bucket: y}":                               "both a path",
		"storages:\n  a: {path: 's3://x'}":                                   "cannot be a s3:// URL",
		"storages:\n  a: {bucket: b, endpoint: 'host:9000'}":                 "not an HTTP URL",
		"storages:\n  a: {bucket: b, secret_key: hunter2}":                   "only one of",
		"datatables:\n  a: {url: 'mysql://me:hunter2@db'}":                   "not a Postgres URL",
		"datatables:\n  a: {}":                                               "add url",
		"lakes:\n  a: {storage: dafault}":                                    `did you mean "default"?`,
		"lakes:\n  a: {path: lake}":                                          "lakes a and main overlap",
		"lakes:\n  a: {path: _millrace/a}":                                   "overlaps _millrace/",
		"lakes:\n  a: {path: ../up}":                                         "inside its storage",
		"lakes:\n  a: {catalog: .millrace/lake/main.sqlite}":                 "same catalog",
		"storages:\n  a: {azure: {account: x}}":                              "add container",
		"storages:\n  a: {azure: {account: x, container: c, key: hunter2}}":  "is not base64",
		"storages:\n  a: {azure: {account: x.y/z, container: c, key: aGk=}}": "not the name of a storage account",
		"storages:\n  a: {gcs: {bucket: b, credentials: hunter2}}":           "neither JSON nor a file",
		"storages:\n  a: {gcs: {bucket: b, credentials: '{hunter2'}}":        "not a service account's key",
		"storages:\n  a: {gcs: {bucket: b, credentials: '{\"type\": \"external_account\"}'}}": "not a service account's key",
		"storages:\n  a: {gcs: {bucket: b, endpoint: 'http://h', hmac_secret: hunter2}}":      "only one of hmac_key",
		"storages:\n  a: {gcs: {bucket: b, endpoint: 'http://h'}, region: r}":                 "both gcs and region",
		"storages:\n  a: {gcs: {bucket: b, endpoint: 'http://h', prefix: p}, prefix: q}":      "prefix twice",
		"alerts:\n  - {on: [faild], webhook: 'http://127.0.0.1'}":                             "unknown alert event",
		"alerts:\n  - {on: [failed], webhook: '127.0.0.1'}":                                   "not an HTTP URL",
		"\nemail: {listen: nowhere}":                                                          "is not an address",
	} {
		_, err := settings.Load(write(t, "millrace.yaml", content), "")
		faults, ok := errors.AsType[diagnostic.List](err)
		if !ok || len(faults) != 1 {
			t.Errorf("%q: got %v, want one problem", content, err)
			continue
		}
		text := err.Error()
		if !strings.HasPrefix(text, "millrace.yaml:2: ") || !strings.Contains(text, want) || !strings.Contains(text, "fix: ") || strings.Contains(text, "hunter2") {
			t.Errorf("%q: got %s, want %q on line 2", content, text, want)
		}
	}
}

func TestMissingConfigFile(t *testing.T) {
	if _, err := settings.Load(t.TempDir(), filepath.Join(t.TempDir(), "prod.yaml")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}

func TestNotConfiguredSaysWhatToAddAndWhoCan(t *testing.T) {
	s := testenv.Must(settings.Load(t.TempDir(), ""))
	for asset, want := range map[assets.Asset]string{
		assets.NewObject("landing", "a.csv"):           "write s3:///landing/a.csv",
		assets.NewTable(assets.Lake, "mian", "", "t"):  `did you mean "main"?`,
		assets.NewTable(assets.DataTable, "", "", "t"): "datatables: {main: {url:",
	} {
		err := s.Check(asset)
		for _, part := range []string{want, "not configured", "millrace.yaml", "administrator"} {
			if err == nil || !strings.Contains(err.Error(), part) {
				t.Errorf("%s: %v lacks %q", asset, err, part)
			}
		}
	}
	if storage, err := s.Storage("_default_"); err != nil || storage != s.Storages["default"] {
		t.Errorf("got %+v, %v", storage, err)
	}
}
