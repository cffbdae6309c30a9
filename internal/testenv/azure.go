package testenv

import (
	"context"
	"encoding/base64"
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine/extensions"
)

const azureAccount = "millracetest"

var (
	azureKey      = base64.StdEncoding.EncodeToString([]byte("millrace-test-secret"))
	azuriteServer = sync.OnceValues(startAzurite)
)

// Azure gives a new, empty container on Azurite, Microsoft's emulator.
func Azure(t testing.TB) settings.Storage {
	t.Helper()
	s := orFail(t, azuriteServer)
	storage, err := newContainer(t.Context(), s.Address)
	if err != nil {
		t.Fatalf("create a test container: %v", err)
	}
	return storage
}

// AzureExtension gives the file that a stock DuckDB loads to read az:// paths.
func AzureExtension(t testing.TB) string {
	t.Helper()
	for _, root := range repositoryRoots() {
		pattern := filepath.Join(root, ".tools", "duckdb-azure-"+extensions.DuckDBVersion, "*", "extensions", "*", "azure.duckdb_extension")
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return found[0]
		}
	}
	t.Fatal("DuckDB's azure extension is not installed: `make test` installs it")
	return ""
}

func newContainer(ctx context.Context, address string) (settings.Storage, error) {
	storage := settings.Storage{
		Service: settings.Azure, Account: azureAccount, SecretKey: azureKey,
		Endpoint: "http://" + address + "/" + azureAccount, Bucket: fmt.Sprintf("test-%d", buckets.Add(1)),
	}
	key, err := container.NewSharedKeyCredential(azureAccount, azureKey)
	if err != nil {
		return storage, err
	}
	once := &container.ClientOptions{ClientOptions: azcore.ClientOptions{Retry: policy.RetryOptions{MaxRetries: -1}}}
	client, err := container.NewClientWithSharedKeyCredential(storage.Endpoint+"/"+storage.Bucket, key, once)
	if err == nil {
		_, err = client.Create(ctx, nil)
	}
	return storage, err
}

func startAzurite() (*Server, error) {
	azurite, err := findProgram("azurite-blob")
	if err != nil {
		return nil, err
	}
	// A version manager's stand-in would not work in the server's bare environment.
	node, err := exec.Command("node", "-e", "process.stdout.write(process.execPath)").Output()
	if err != nil {
		return nil, fmt.Errorf("find Node.js: %w", err)
	}
	return start(serverSpec{
		name:       "azurite",
		stopSignal: "KILL",
		env:        []string{"AZURITE_ACCOUNTS=" + azureAccount + ":" + azureKey},
		command: func(_, port string) ([]string, error) {
			return []string{
				string(node), azurite, "--blobHost", "127.0.0.1", "--blobPort", port,
				"--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent",
			}, nil
		},
		ready: func(ctx context.Context, address string) error {
			_, err := newContainer(ctx, address)
			return err
		},
	})
}
