package testenv

import (
	"context"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/config/settings"
)

const (
	s3AccessKey = "millrace-test"
	s3SecretKey = "millrace-test-secret"
	s3Region    = "us-east-1"
)

var (
	minioServer = sync.OnceValues(startMinIO)
	buckets     atomic.Int64
)

// S3 gives a new, empty bucket on a MinIO server.
func S3(t testing.TB) settings.Storage {
	t.Helper()
	storage, err := newBucketAt(t.Context(), orFail(t, minioServer).Address, fmt.Sprintf("test-%d", buckets.Add(1)))
	Check(t, err)
	return storage
}

func newBucketAt(ctx context.Context, address, name string) (settings.Storage, error) {
	storage := storageAt(address)
	storage.Bucket = name
	if _, err := S3Client(storage).CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &storage.Bucket}); err != nil {
		return settings.Storage{}, fmt.Errorf("create a test bucket: %w", err)
	}
	return storage, nil
}

// S3Client gives a client for a storage on one of these servers.
func S3Client(storage settings.Storage) *s3.Client {
	return s3.New(s3.Options{
		Region:       storage.Region,
		BaseEndpoint: aws.String(storage.Endpoint),
		UsePathStyle: true,
		Credentials:  credentials.NewStaticCredentialsProvider(storage.AccessKey, storage.SecretKey, ""),
	})
}

func storageAt(address string) settings.Storage {
	return settings.Storage{Region: s3Region, Endpoint: "http://" + address, AccessKey: s3AccessKey, SecretKey: s3SecretKey}
}

// OwnS3 starts a MinIO server for one test, with an empty bucket whose name is always the same.
func OwnS3(t testing.TB) (*Server, settings.Storage) {
	t.Helper()
	b := orFail(t, startMinIO)
	b.endWith(t)
	return b, orFail(t, func() (settings.Storage, error) { return newBucketAt(t.Context(), b.Address, "own") })
}

func startMinIO() (*Server, error) {
	minio, err := findProgram("minio")
	if err != nil {
		return nil, err
	}
	return start(serverSpec{
		name:       "minio",
		stopSignal: "KILL",
		env: []string{
			"MINIO_ROOT_USER=" + s3AccessKey, "MINIO_ROOT_PASSWORD=" + s3SecretKey,
			"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
		},
		command: func(dir, port string) ([]string, error) {
			return []string{
				minio, "server", "--quiet", "--address", "127.0.0.1:" + port,
				"--certs-dir", filepath.Join(dir, "certs"), filepath.Join(dir, "data"),
			}, nil
		},
		ready: s3Ready,
	})
}

var sharedGateway = sync.OnceValues(func() (*Server, error) { return startGateway("buckets") })

// Gateway gives a new, empty bucket on the Versity S3 Gateway, which the chart and Compose bundle.
func Gateway(t testing.TB) settings.Storage {
	t.Helper()
	return orFail(t, func() (settings.Storage, error) {
		return newBucketAt(t.Context(), orFail(t, sharedGateway).Address, uuid.NewString())
	})
}

// GatewayOver serves a folder of buckets until the test ends, and gives the settings of one.
func GatewayOver(t testing.TB, buckets, bucket string) settings.Storage {
	t.Helper()
	s := orFail(t, func() (*Server, error) { return startGateway(buckets) })
	s.endWith(t)
	storage := storageAt(s.Address)
	storage.Bucket = bucket
	return storage
}

// startGateway takes a relative path to be in the server's own folder.
func startGateway(buckets string) (*Server, error) {
	program, err := findProgram("versitygw")
	if err != nil {
		return nil, err
	}
	return start(serverSpec{
		name: "versitygw", stopSignal: "KILL", env: []string{"ROOT_ACCESS_KEY=" + s3AccessKey, "ROOT_SECRET_KEY=" + s3SecretKey},
		command: func(dir, port string) ([]string, error) {
			return []string{program, "--quiet", "--keep-alive", "--port=127.0.0.1:" + port, "posix", buckets}, os.Mkdir(filepath.Join(dir, "buckets"), 0o755)
		},
		ready: s3Ready,
	})
}

func s3Ready(ctx context.Context, address string) error {
	_, err := S3Client(storageAt(address)).ListBuckets(ctx, &s3.ListBucketsInput{}, func(o *s3.Options) { o.RetryMaxAttempts = 1 })
	return err
}

// CountedBucket is a bucket behind a proxy that counts the requests for its objects. A listing is for none.
type CountedBucket struct {
	settings.Storage
	ObjectRequests atomic.Int64
	Proxy          *httptest.Server
}

// NewCountedBucket makes an empty one on a MinIO server. The caller closes its proxy.
func NewCountedBucket(ctx context.Context) (*CountedBucket, error) {
	server, err := minioServer()
	if err != nil {
		return nil, err
	}
	b := &CountedBucket{}
	if b.Storage, err = newBucketAt(ctx, server.Address, fmt.Sprintf("test-%d", buckets.Add(1))); err != nil {
		return nil, err
	}
	b.Proxy = httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		if strings.Contains(strings.Trim(r.In.URL.Path, "/"), "/") {
			b.ObjectRequests.Add(1)
		}
		// The signature covers the host that the client named.
		r.Out.URL.Scheme, r.Out.URL.Host = "http", server.Address
	}})
	b.Endpoint = b.Proxy.URL
	return b, nil
}

// Put stores an object, as another program would.
func (b *CountedBucket) Put(ctx context.Context, key, content string) error {
	_, err := S3Client(b.Storage).PutObject(ctx, &s3.PutObjectInput{Bucket: &b.Bucket, Key: &key, Body: strings.NewReader(content)})
	return err
}
