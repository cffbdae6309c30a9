package storage

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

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
