package testenv

import (
	"context"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/config/settings"
)

var sharedGateway = sync.OnceValues(func() (*server, error) { return startGateway("buckets") })

// Gateway gives a new, empty bucket on the Versity S3 Gateway, which the chart and Compose bundle.
func Gateway(t testing.TB) settings.Storage {
	t.Helper()
	return orFail(t, func() (settings.Storage, error) {
		return newBucketAt(t.Context(), orFail(t, sharedGateway).address, uuid.NewString())
	})
}

// GatewayOver serves a folder of buckets until the test ends, and gives the settings of one.
func GatewayOver(t testing.TB, buckets, bucket string) settings.Storage {
	t.Helper()
	s := orFail(t, func() (*server, error) { return startGateway(buckets) })
	(&Broker{server: s}).endWith(t)
	storage := storageAt(s.address)
	storage.Bucket = bucket
	return storage
}

// startGateway takes a relative path to be in the server's own folder.
func startGateway(buckets string) (*server, error) {
	program, err := findProgram("versitygw")
	if err != nil {
		return nil, err
	}
	return start(recipe{
		name: "versitygw", stopSignal: "KILL", env: []string{"ROOT_ACCESS_KEY=" + s3AccessKey, "ROOT_SECRET_KEY=" + s3SecretKey},
		command: func(dir, port string) ([]string, error) {
			return []string{program, "--quiet", "--keep-alive", "--port=127.0.0.1:" + port, "posix", buckets}, os.Mkdir(filepath.Join(dir, "buckets"), 0o755)
		},
		ready: func(address string) error {
			ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
			defer cancel()
			_, err := S3Client(storageAt(address)).ListBuckets(ctx, &s3.ListBucketsInput{}, func(o *s3.Options) { o.RetryMaxAttempts = 1 })
			return err
		},
	})
}
