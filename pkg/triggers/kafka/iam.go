package kafka

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// mskHost matches a broker of MSK, and captures its region. Other names under amazonaws.com may be anyone's machine.
var mskHost = regexp.MustCompile(`(?i)\.kafka(?:-serverless)?\.([a-z]{2}(?:-[a-z]+)+-\d+)\.(?:amazonaws\.com(?:\.cn)?|api\.aws)(?::\d+)?$`)

// iam is the mechanism AWS_MSK_IAM. The library's takes a region only from a broker's name or the environment, and not from a resource.
type iam struct {
	account adapter.AWSAccount
	oidc    bool

	mu          sync.Mutex
	credentials aws.CredentialsProvider
}

func (s security) iam(brokers []string) (sasl.Mechanism, error) {
	m := &iam{account: s.AWSAccount, oidc: s.AWSAuthType == "oidc"}
	if found := mskHost.FindStringSubmatch(brokers[0]); found != nil {
		m.account.Region = strings.ToLower(found[1])
	}
	if m.account.Region = cmp.Or(m.account.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")); m.account.Region == "" {
		return nil, triggers.BadResource(ResourceField, "it has no region, and its brokers' names tell none", "write, for example, region: eu-west-1 under security")
	}
	return m, m.account.Check(ResourceField, m.oidc, !slices.ContainsFunc(brokers, func(b string) bool { return !mskHost.MatchString(b) }))
}

func (*iam) Name() string { return "AWS_MSK_IAM" }

// Authenticate sends the query of a presigned request for kafka-cluster:Connect, as JSON.
func (m *iam) Authenticate(ctx context.Context, broker string) (sasl.Session, []byte, error) {
	// A cluster names its other brokers itself.
	if err := m.account.Check(ResourceField, m.oidc, mskHost.MatchString(broker)); err != nil {
		return nil, nil, err
	}
	credentials, err := m.retrieve(ctx)
	if err != nil {
		return nil, nil, err
	}
	host, _, _ := net.SplitHostPort(broker) // The library has dialled it.
	request := &http.Request{Method: http.MethodGet, Header: http.Header{}, URL: &url.URL{Scheme: "https", Host: host, Path: "/", RawQuery: "Action=kafka-cluster%3AConnect&X-Amz-Expires=900"}}
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, credentials, request, fmt.Sprintf("%x", sha256.Sum256(nil)), "kafka-cluster", m.account.Region, time.Now())
	if err != nil {
		return nil, nil, err
	}
	_, query, _ := strings.Cut(signed, "?")
	values, err := url.ParseQuery(query)
	if err != nil {
		return nil, nil, err
	}
	fields := map[string]string{"version": "2020_10_22", "host": host, "user-agent": "millrace"}
	for name := range values {
		fields[strings.ToLower(name)] = values.Get(name)
	}
	message, err := json.Marshal(fields)
	return iamSession{}, message, err
}

func (m *iam) retrieve(ctx context.Context) (aws.Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, adapter.DialTimeout)
	defer cancel()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.credentials == nil {
		settings, err := m.account.SignIn(ctx, ResourceField, m.oidc)
		if err != nil {
			return aws.Credentials{}, err
		}
		m.credentials = settings.Credentials
	}
	credentials, err := m.credentials.Retrieve(ctx)
	// A session ends with its credentials, so one that is renewed just before then needs new ones.
	if cache, cached := m.credentials.(*aws.CredentialsCache); cached && err == nil && credentials.CanExpire && time.Until(credentials.Expires) < 5*time.Minute {
		cache.Invalidate()
		credentials, err = cache.Retrieve(ctx)
	}
	if err != nil {
		return credentials, adapter.AWSRefused(ResourceField, err)
	}
	return credentials, nil
}

type iamSession struct{}

func (iamSession) Challenge(answer []byte) (done bool, _ []byte, _ error) {
	if len(answer) == 0 {
		return false, nil, errors.New("the broker did not confirm the signature")
	}
	return true, nil, nil
}
