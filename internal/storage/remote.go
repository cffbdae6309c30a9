package storage

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// blockSize is how much of a large object goes to Azure or GCS in one request.
	blockSize = 8 << 20
	// modifiedKey is the metadata that keeps the time given to Put. Azure allows no dash in it.
	modifiedKey = "millrace_written"

	retries      = 5
	minBackoff   = 100 * time.Millisecond
	maxBackoff   = 5 * time.Second
	replyTimeout = 2 * time.Minute
)

// listPage is how many objects one request lists.
var listPage int32 = 1000

// replyError is a reply of Azure or GCS that is not a success.
type replyError struct {
	status int
	cause  string
}

func (e *replyError) Error() string { return e.cause }

func replyStatus(err error) int {
	if refusal, ok := errors.AsType[*replyError](err); ok {
		return refusal.status
	}
	return 0
}

// remote is what the storages on servers share: a name, a prefix, and the wording of errors.
type remote struct {
	name string
	settings.Storage
}

// objectName gives the name that a key has on the server.
func (p remote) objectName(key string) string {
	if p.Prefix == "" {
		return key
	}
	return p.Prefix + "/" + key
}

// keyOf undoes objectName. It refuses, among others, the names that end in a slash, with which consoles mark folders.
func (p remote) keyOf(name string) (key string, ok bool) {
	key = strings.TrimPrefix(name, p.objectName(""))
	return key, CheckKey(key) == nil
}

func (p remote) missingError(what string) error {
	return diagnostic.StorageSetup.Errorf("storage %s (%s): the %s %s does not exist", p.name, p.Storage, what, p.Bucket).
		WithFixf("create the %s, or correct storages.%s in millrace.yaml", what, p.name)
}

func (p remote) deniedError(verb, key, cause, keys string) error {
	return diagnostic.StorageSetup.Errorf("storage %s (%s) refused to %s %q: %s", p.name, p.Storage, verb, key, cause).
		WithFixf("check the %s of storages.%s in millrace.yaml, and that they may read, write, list and delete there", keys, p.name)
}

func (p remote) wrapError(verb, key string, err error) error {
	return fmt.Errorf("%s %q in storage %s (%s): %w", verb, key, p.name, p.Storage, err)
}

func formatModified(at time.Time) string { return strconv.FormatInt(at.UnixNano(), 10) }

// parseModified gives the server's own time for an object that another program wrote.
func parseModified(text string, otherwise time.Time) time.Time {
	if nanoseconds, err := strconv.ParseInt(text, 10, 64); err == nil {
		return time.Unix(0, nanoseconds)
	}
	return otherwise
}

// newHTTPClient follows no redirect, so a credential goes only where the settings say.
func newHTTPClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost, transport.ResponseHeaderTimeout = 32, replyTimeout
	// An object stored with a Content-Encoding must be read as the bytes that its size counts.
	transport.DisableCompression = true
	return &http.Client{Transport: transport, CheckRedirect: refuseRedirect}
}

func refuseRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// rangeHeader is nil for a whole object.
func rangeHeader(offset, length int64) *string {
	switch {
	case length > 0:
		return new(fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	case offset > 0:
		return new(fmt.Sprintf("bytes=%d-", offset))
	}
	return nil
}

// probeKey need not exist.
const probeKey = SystemPrefix + "probe"

// Probe fails only if the storage's server is unreachable. A server that refuses the request is up.
func (s *Set) Probe(ctx context.Context, name string) error {
	store, err := s.Store(ctx, name)
	if err != nil {
		return nil //nolint:nilerr // Wrong settings are no outage.
	}
	// Each client's own retries would hide a short outage.
	switch store := store.(type) {
	case *s3Store:
		_, err = store.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &store.Bucket, Key: aws.String(store.objectName(probeKey))},
			func(o *s3.Options) { o.Retryer = aws.NopRetryer{} })
	case *azureStore:
		_, err = store.Stat(policy.WithRetryOptions(ctx, policy.RetryOptions{MaxRetries: -1}), probeKey)
	default:
		_, err = store.Stat(context.WithValue(ctx, noRetries{}, true), probeKey)
	}
	if errors.As(err, new(x509.UnknownAuthorityError)) || errors.As(err, new(x509.HostnameError)) {
		return nil
	}
	if errors.As(err, new(net.Error)) || ctx.Err() != nil || max(s3Status(err), replyStatus(err)) >= http.StatusInternalServerError {
		return err
	}
	return nil
}
