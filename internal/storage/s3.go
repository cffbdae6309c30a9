package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/google/uuid"
)

// stampKey is metadata, because an ETag is the same for two writes of the same bytes.
const stampKey = "millrace-stamp"

// s3Store is a storage on S3 or on a server that speaks its protocol.
type s3Store struct {
	remote
	client   *s3.Client
	uploader *transfermanager.Client
	// exists is set once the bucket itself has been seen.
	exists atomic.Bool
}

func openS3(ctx context.Context, c remote) (*s3Store, error) {
	client, err := newS3Client(ctx, c)
	if err != nil {
		return nil, err
	}
	b := &s3Store{remote: c, client: client}
	b.uploader = transfermanager.New(client, func(o *transfermanager.Options) {
		o.RequestChecksumCalculation = client.Options().RequestChecksumCalculation
	})
	return b, nil
}

func (b *s3Store) fail(verb, key string, err error) error {
	var coded interface{ ErrorCode() string }
	switch status := s3Status(err); {
	case errors.As(err, &coded) && coded.ErrorCode() == "NoSuchBucket":
		return b.missingError("bucket")
	case status == http.StatusNotFound:
		return fmt.Errorf("%w: %s", ErrNotFound, key)
	case status == http.StatusForbidden && coded != nil:
		return b.deniedError(verb, key, coded.ErrorCode(), "access_key and secret_key")
	}
	return b.wrapError(verb, key, err)
}

func s3Status(err error) int {
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		return response.HTTPStatusCode()
	}
	return 0
}

// lacksBucket is needed because the reply to a HEAD has no body that says what was not found.
func (b *s3Store) lacksBucket(ctx context.Context) bool {
	if b.exists.Load() {
		return false
	}
	_, err := b.client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.Bucket})
	b.exists.Store(err == nil || s3Status(err) == http.StatusForbidden)
	return s3Status(err) == http.StatusNotFound
}

func (b *s3Store) Put(ctx context.Context, key string, body io.Reader, at time.Time) (Info, error) {
	if err := CheckKey(key); err != nil {
		return Info{}, err
	}
	info := Info{Key: key, Modified: at, Stamp: fmt.Sprintf("%x-%s", at.UnixNano(), uuid.NewString())}
	counted := &countingReader{Reader: body}
	_, err := b.uploader.UploadObject(ctx, &transfermanager.UploadObjectInput{
		Bucket: &b.Bucket, Key: aws.String(b.objectName(key)), Body: counted, Metadata: map[string]string{stampKey: info.Stamp},
	})
	if err != nil {
		return Info{}, b.fail("write", key, err)
	}
	info.Size = counted.count
	return info, nil
}

type countingReader struct {
	io.Reader
	count int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.count += int64(n)
	return n, err
}

func (b *s3Store) Open(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	if err := CheckKey(key); err != nil {
		return nil, err
	}
	if length == 0 {
		_, err := b.Stat(ctx, key)
		return http.NoBody, err
	}
	output, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.Bucket, Key: aws.String(b.objectName(key)), Range: rangeHeader(offset, length)})
	if err != nil {
		return nil, b.fail("read", key, err)
	}
	return output.Body, nil
}

func (b *s3Store) Stat(ctx context.Context, key string) (Info, error) {
	if err := CheckKey(key); err != nil {
		return Info{}, err
	}
	head, err := b.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &b.Bucket, Key: aws.String(b.objectName(key))})
	if s3Status(err) == http.StatusNotFound && b.lacksBucket(ctx) {
		return Info{}, b.missingError("bucket")
	} else if err != nil {
		return Info{}, b.fail("find", key, err)
	}
	info := objectInfo(key, head.ETag, head.ContentLength, head.LastModified)
	stamp := head.Metadata[stampKey]
	at, _, _ := strings.Cut(stamp, "-")
	if nanoseconds, err := strconv.ParseInt(at, 16, 64); err == nil {
		info.Stamp, info.Modified = stamp, time.Unix(0, nanoseconds)
	}
	return info, nil
}

func objectInfo(key string, etag *string, size *int64, modified *time.Time) Info {
	info := Info{Key: key, Size: aws.ToInt64(size), Modified: aws.ToTime(modified)}
	info.Stamp = fmt.Sprintf("%s-%x", strings.Trim(aws.ToString(etag), `"`), info.Size)
	return info
}

func (b *s3Store) Delete(ctx context.Context, key string) error {
	if err := CheckKey(key); err != nil {
		return err
	}
	if _, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.Bucket, Key: aws.String(b.objectName(key))}); err != nil {
		return b.fail("delete", key, err)
	}
	return nil
}

func (b *s3Store) List(ctx context.Context, prefix string) ([]Info, error) {
	return b.list(ctx, prefix, nil)
}

func (b *s3Store) list(ctx context.Context, prefix string, delimiter *string) ([]Info, error) {
	var found []Info
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{
		Bucket: &b.Bucket, Prefix: aws.String(b.objectName(prefix)), Delimiter: delimiter, MaxKeys: aws.Int32(listPage),
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, b.fail("list", prefix, err)
		}
		for _, o := range page.Contents {
			if key, ok := b.keyOf(aws.ToString(o.Key)); ok {
				found = append(found, objectInfo(key, o.ETag, o.Size, o.LastModified))
			}
		}
	}
	return found, nil
}
