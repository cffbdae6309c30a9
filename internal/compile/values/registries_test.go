package values_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
)

func TestFilesThatAreOnlyCheckedSendNoSecretToARegistry(t *testing.T) {
	var asked atomic.Int64
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		w.WriteHeader(http.StatusNotFound)
	}))
	defer registry.Close()
	s := testenv.Must(settings.Load(t.TempDir(), ""))
	compile := func(topic, password string) *deploy.Deployment {
		return deploy.Compile(map[string][]byte{
			"f/p/load.sql":                []byte("-- pipeline\n-- on kafka\nSELECT value.id FROM trigger_events"),
			"f/p/load.kafka_trigger.yaml": fmt.Appendf(nil, "{script_path: f/p/load, kafka_resource_path: f/p/kafka, group_id: g, topics: [%q]}", topic),
			"f/p/kafka.resource.yaml": fmt.Appendf(nil, `{resource_type: kafka, value: {brokers: [%q], schema_registry: {url: %q, username: lake, password: %q}}}`,
				registry.Listener.Addr(), registry.URL, password),
		}, s)
	}
	v := view(t, nil)
	v.Deployment = compile("orders", "sesame")
	for _, checked := range []*deploy.Deployment{compile("orders", "$var:fixed"), compile("$var:fixed", "sesame")} {
		if found := v.RegisteredTypeIn(t.Context(), checked, "f/p/load", nil); asked.Load() > 0 || found.Err == nil || !found.Guessed {
			t.Errorf("after %d requests, the answer is %+v", asked.Load(), found)
		}
	}
	if found := v.RegisteredTypeIn(t.Context(), compile("orders", "sesame"), "f/p/load", nil); asked.Load() != 1 || found.Err != nil {
		t.Errorf("for the deployed files, %d requests gave %+v", asked.Load(), found)
	}
}
