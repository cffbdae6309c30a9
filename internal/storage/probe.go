package storage

import (
	"context"
	"errors"
	"net"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

// probeKey need not exist.
const probeKey = OwnPrefix + "probe"

// Probe fails only if the storage's server is away. A refusal is an answer.
func (s *Set) Probe(ctx context.Context, name string) error {
	store, err := s.Store(ctx, name)
	if err != nil {
		return nil //nolint:nilerr // Wrong settings are no outage.
	}
	if b, isBucket := store.(*bucket); isBucket {
		// The client's own retries would hide a short outage.
		_, err = b.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &b.Bucket, Key: aws.String(b.full(probeKey))},
			func(o *s3.Options) { o.Retryer = aws.NopRetryer{} })
	} else {
		_, err = store.Stat(ctx, probeKey)
	}
	if errors.As(err, new(net.Error)) || ctx.Err() != nil || s3Status(err) >= http.StatusInternalServerError {
		return err
	}
	return nil
}
