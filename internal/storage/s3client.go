package storage

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// expiryWindow is how long before it expires a role's key is replaced, so that none expires on its way to the server.
const expiryWindow = time.Minute

func newS3Client(ctx context.Context, p remote) (*s3.Client, error) {
	transport, err := newS3HTTPClient()
	if err != nil {
		return nil, err
	}
	cfg := aws.Config{HTTPClient: transport, Credentials: credentials.NewStaticCredentialsProvider(p.AccessKey, p.SecretKey, "")}
	if p.AccessKey == "" {
		cfg, err = config.LoadDefaultConfig(ctx, config.WithHTTPClient(transport), config.WithDefaultRegion(cmp.Or(p.Region, "us-east-1")),
			config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = expiryWindow }))
		if err != nil {
			return nil, err
		}
	}
	cfg.Region = cmp.Or(p.Region, cfg.Region, "us-east-1")
	return s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.DisableLogOutputChecksumValidationSkipped = true
		if p.Endpoint != "" {
			o.BaseEndpoint = aws.String(p.Endpoint)
		}
		if o.BaseEndpoint != nil {
			// Other servers seldom have a name for each bucket, or Amazon's newer checksums.
			o.UsePathStyle = true
			o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
			o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
			// These two choose among Amazon's endpoints, and the library refuses them beside a given one.
			o.EndpointOptions.UseFIPSEndpoint, o.EndpointOptions.UseDualStackEndpoint = aws.FIPSEndpointStateDisabled, aws.DualStackEndpointStateDisabled
		}
	}), nil
}

// newS3HTTPClient trusts AWS_CA_BUNDLE beside the system's authorities, since one process may have several storages.
func newS3HTTPClient() (*awshttp.BuildableClient, error) {
	var roots *x509.CertPool
	if file := os.Getenv("AWS_CA_BUNDLE"); file != "" {
		text, err := os.ReadFile(file)
		if err == nil {
			roots, err = x509.SystemCertPool()
		}
		if err != nil {
			return nil, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
		}
		if !roots.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("AWS_CA_BUNDLE: %s holds no certificate", file)
		}
	}
	return awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.TLSClientConfig.RootCAs, t.MaxIdleConnsPerHost, t.DisableCompression = roots, 32, true
	}), nil
}

// Signer sends path-style requests for an S3 storage's bucket to its server, signed with the present key.
func (s *Set) Signer(ctx context.Context, name string) (http.RoundTripper, error) {
	store, err := s.Store(ctx, name)
	if err != nil {
		return nil, err
	}
	b, isS3 := store.(*s3Store)
	if !isS3 {
		return nil, fmt.Errorf("storage %s is not on S3", name)
	}
	return signer{b.remote, b.client.Options(), v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })}, nil
}

type signer struct {
	remote
	options s3.Options
	v4      *v4.Signer
}

// RoundTrip needs the hash of the body in X-Amz-Content-Sha256, where every S3 client puts it.
func (s signer) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, o := r.Context(), s.options
	bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	if bucket != s.Bucket {
		return nil, fmt.Errorf("storage %s is not in the bucket %q", s.name, bucket)
	}
	endpoint, err := o.EndpointResolverV2.ResolveEndpoint(ctx, s3.EndpointParameters{
		Bucket: &s.Bucket, Region: &o.Region, Endpoint: o.BaseEndpoint, ForcePathStyle: &o.UsePathStyle,
		UseFIPS:      new(o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
		UseDualStack: new(o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
	})
	if err != nil {
		return nil, s.wrapError("reach", key, err)
	}
	identity, err := o.Credentials.Retrieve(ctx)
	if err != nil {
		return nil, diagnostic.StorageSetup.Errorf("storage %s has no credentials: %v", s.name, err).
			WithFix("set access_key and secret_key in millrace.yaml, or give this process AWS credentials")
	}

	out := r.Clone(ctx)
	out.URL, out.Host, out.RequestURI, out.Header = &endpoint.URI, "", "", http.Header{}
	out.URL.Path = strings.TrimSuffix(out.URL.Path, "/") + "/" + key
	out.URL.RawPath, out.URL.RawQuery = httpbinding.EscapePath(out.URL.Path, false), r.URL.RawQuery
	for name, values := range r.Header {
		if name == "Range" || strings.HasPrefix(name, "If-") || name == "Content-Type" || name == "Content-Md5" ||
			strings.HasPrefix(name, "X-Amz-") && name != "X-Amz-Security-Token" {
			out.Header[name] = values
		}
	}
	if err := s.v4.SignHTTP(ctx, identity, out, r.Header.Get("X-Amz-Content-Sha256"), "s3", o.Region, time.Now()); err != nil {
		return nil, s.wrapError("reach", key, err)
	}
	response, err := o.HTTPClient.Do(out)
	if err != nil {
		return nil, s.wrapError("reach", key, err)
	}
	return response, nil
}
