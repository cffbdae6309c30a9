package testenv

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/config/settings"
)

var fakeGCSServer = sync.OnceValues(startFakeGCS)

// GCS gives a new, empty bucket on fake-gcs-server, which asks for no credentials.
func GCS(t testing.TB) settings.Storage {
	t.Helper()
	s := orFail(t, fakeGCSServer)
	storage, err := newGCSBucket(s.Address)
	if err != nil {
		t.Fatalf("create a test bucket: %v", err)
	}
	return storage
}

func newGCSBucket(address string) (settings.Storage, error) {
	storage := settings.Storage{Service: settings.GCS, Endpoint: "http://" + address, Bucket: fmt.Sprintf("test-%d", buckets.Add(1))}
	client := http.Client{Timeout: 30 * time.Second}
	response, err := client.Post(storage.Endpoint+"/storage/v1/b", "application/json", strings.NewReader(fmt.Sprintf(`{"name": %q}`, storage.Bucket)))
	if err != nil {
		return storage, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return storage, fmt.Errorf("the server answered %s", response.Status)
	}
	return storage, nil
}

func startFakeGCS() (*Server, error) {
	program, err := findProgram("fake-gcs-server")
	if err != nil {
		return nil, err
	}
	return start(serverSpec{
		name:       "fake-gcs",
		stopSignal: "KILL",
		command: func(_, port string) ([]string, error) {
			address := "127.0.0.1:" + port
			// The public host is where it serves the paths that DuckDB reads.
			return []string{
				program, "-scheme", "http", "-host", "127.0.0.1", "-port", port, "-backend", "memory",
				"-public-host", address, "-external-url", "http://" + address, "-log-level", "error",
			}, nil
		},
		ready: func(_ context.Context, address string) error {
			_, err := newGCSBucket(address)
			return err
		},
	})
}
