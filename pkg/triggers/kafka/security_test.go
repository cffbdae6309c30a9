package kafka

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/aws"

	"github.com/millrace/millrace/pkg/triggers"
)

// standIn is a cluster that judges each sign-in, and ends each session soon. It also issues the credentials.
type standIn struct {
	*testing.T
	address, issuer string

	mu sync.Mutex
	// secrets holds the secret of each access key or token that has been issued, and used those that have signed in.
	secrets map[string]string
	used    map[string]bool
}

func newStandIn(t *testing.T, mechanism string) *standIn {
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_PROFILE": "", "AWS_REGION": "", "AWS_DEFAULT_REGION": "",
		"AWS_ACCESS_KEY_ID": "MACHINE", "AWS_SECRET_ACCESS_KEY": "the machine's",
	} {
		t.Setenv(name, value)
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	s := &standIn{T: t, address: cluster.ListenAddrs()[0], secrets: map[string]string{"STATIC": "static secret"}, used: map[string]bool{}}
	issuer := httptest.NewServer(http.HandlerFunc(s.issue))
	t.Cleanup(issuer.Close)
	s.issuer = issuer.URL
	t.Setenv("AWS_ENDPOINT_URL_STS", s.issuer)
	cluster.ControlKey(kmsg.SASLHandshake.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		reply := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
		if reply.SupportedMechanisms = []string{mechanism}; request.(*kmsg.SASLHandshakeRequest).Mechanism != mechanism {
			reply.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		return reply, nil, true
	})
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		s.mu.Lock()
		defer s.mu.Unlock()
		reply, verify := request.ResponseKind().(*kmsg.SASLAuthenticateResponse), s.verifyToken
		if reply.SessionLifetimeMillis = 1300; mechanism == "AWS_MSK_IAM" {
			reply.SASLAuthBytes, verify = []byte(`{"version": "2020_10_22", "request-id": "1"}`), s.verifySignature
		}
		if name, valid := verify(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes); valid {
			s.used[name] = true
		} else {
			reply.ErrorCode, reply.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("Access denied")
		}
		return reply, nil, true
	})
	return s
}

// issue is STS for the key STATIC, and a token endpoint for the client lake. What it gives is soon due to be renewed.
func (s *standIn) issue(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := fmt.Sprint("ISSUED", len(s.secrets))
	client, secret, _ := r.BasicAuth()
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.FormValue("Action") == "AssumeRole" && strings.Contains(r.Header.Get("Authorization"), "Credential=STATIC/"):
		fmt.Fprintf(w, "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>%s</AccessKeyId><SecretAccessKey>%[1]s secret</SecretAccessKey><SessionToken>%[1]s+/= session</SessionToken>"+
			"<Expiration>%s</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>", name, time.Now().Add(time.Minute).UTC().Format(time.RFC3339))
	case r.FormValue("grant_type") == "client_credentials" && client == "lake" && secret == "sesame" && r.FormValue("scope") == "kafka read":
		fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": 1}`, name)
	default:
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"error": "invalid_client", "error_description": "not %s"}`, r.FormValue("client_secret"))
		return
	}
	s.secrets[name] = name + " secret"
}

// verifyToken follows RFC 7628.
func (s *standIn) verifyToken(message []byte) (token string, valid bool) {
	token, starts := strings.CutPrefix(string(message), "n,,\x01auth=Bearer ")
	token, ends := strings.CutSuffix(token, "\x01logicalCluster=lkc-1\x01\x01")
	return token, starts && ends && s.secrets[token] != ""
}

// verifySignature works Signature Version 4 out again, without Amazon's library.
func (s *standIn) verifySignature(message []byte) (key string, valid bool) {
	var fields map[string]string
	if json.Unmarshal(message, &fields) != nil {
		return "", false
	}
	key, scope, _ := strings.Cut(fields["x-amz-credential"], "/")
	signedAt, err := time.Parse("20060102T150405Z", fields["x-amz-date"])
	if err != nil || time.Since(signedAt).Abs() > 15*time.Minute || scope != signedAt.Format("20060102")+"/eu-west-1/kafka-cluster/aws4_request" ||
		fields["version"] != "2020_10_22" || fields["host"] != "127.0.0.1" || fields["action"] != "kafka-cluster:Connect" ||
		key != "STATIC" && fields["x-amz-security-token"] != key+"+/= session" {
		return key, false
	}
	query := url.Values{}
	for _, name := range []string{"Action", "X-Amz-Algorithm", "X-Amz-Credential", "X-Amz-Date", "X-Amz-Expires", "X-Amz-Security-Token", "X-Amz-SignedHeaders"} {
		if value := fields[strings.ToLower(name)]; value != "" {
			query.Set(name, value)
		}
	}
	request := fmt.Appendf(nil, "GET\n/\n%s\nhost:127.0.0.1\n\nhost\n%x", strings.ReplaceAll(query.Encode(), "+", "%20"), sha256.Sum256(nil))
	signature := []byte("AWS4" + s.secrets[key])
	for _, part := range append(strings.Split(scope, "/"), fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", fields["x-amz-date"], scope, sha256.Sum256(request))) {
		mac := hmac.New(sha256.New, signature)
		mac.Write([]byte(part))
		signature = mac.Sum(nil)
	}
	return key, s.secrets[key] != "" && hex.EncodeToString(signature) == fields["x-amz-signature"]
}

func (s *standIn) connect(security string) (triggers.Conn, error) {
	security = strings.ReplaceAll(security, "ISSUER", s.issuer)
	broker, err := New("t", Trigger{Group: "g", Topics: []string{"orders"}, StartAt: "earliest"}, fmt.Appendf(nil, `{"brokers": [%q], "security": {%s}}`, s.address, security))
	if err != nil {
		return nil, err
	}
	return broker.Connect(s.Context(), triggers.Progress{})
}

// expectRecords reads a record once so many different credentials have signed in on one connection.
func (s *standIn) expectRecords(security string, credentials int) {
	conn, err := s.connect(security)
	if err != nil {
		s.Fatal(err)
	}
	defer conn.Close()
	// The stand-in judges sign-ins, and does not demand one.
	producer, err := kgo.NewClient(kgo.SeedBrokers(s.address))
	if err != nil {
		s.Fatal(err)
	}
	defer producer.Close()
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	s.mu.Lock()
	clear(s.used)
	s.mu.Unlock()
	for signedIn := false; !signedIn; {
		s.mu.Lock()
		signedIn = len(s.used) >= credentials
		s.mu.Unlock()
		err := producer.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("paid")}).FirstErr()
		for poll := (triggers.Poll{}); err == nil && !slices.ContainsFunc(poll.Records, func(r triggers.Record) bool { return string(r.Payload) == "paid" }); {
			if poll, err = conn.Receive(ctx); err == nil && len(poll.Records) > 0 {
				err = conn.Ack(ctx, poll.Records)
			}
		}
		if err != nil {
			s.Fatalf("%v, after sign-ins by %v", err, slices.Collect(maps.Keys(s.used)))
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (s *standIn) expectRefusal(security string, parts ...string) {
	s.Helper()
	_, err := s.connect(security)
	for _, part := range append(parts, "fix: ") {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "wrong secret") {
			s.Errorf("%s\ngave %v, want %q", security, err, part)
		}
	}
}

func TestIAMSignsWithKeysOrARoleThatIsRenewed(t *testing.T) {
	s := newStandIn(t, "AWS_MSK_IAM")
	const mechanism = `"label": "SASL_PLAINTEXT", "mechanism": "AWS_MSK_IAM"`
	const keys = mechanism + `, "region": "eu-west-1", "awsAccessKeyId": "STATIC", "awsSecretAccessKey": "static secret"`
	s.expectRecords(keys, 1)
	s.expectRecords(keys+`, "roleArn": "arn:aws:iam::123456789012:role/reader"`, 8)
	s.expectRefusal(strings.Replace(keys, "static secret", "wrong secret", 1), "refused the credentials", "Access denied")
	s.expectRefusal(strings.Replace(keys, "eu-west-1", "us-east-1", 1), "refused the credentials")
	s.expectRefusal(strings.Replace(keys, "STATIC", "OTHER", 1)+`, "roleArn": "arn:aws:iam::123456789012:role/reader"`, "cannot sign in to AWS")
	s.expectRefusal(mechanism, "has no region")
	s.expectRefusal(mechanism+`, "region": "eu-west-1"`, "it lacks a key")

	// The stand-in accepts what a client that is in use with MSK sends.
	t.Setenv("AWS_REGION", "eu-west-1")
	_, message, err := aws.Auth{AccessKey: "STATIC", SecretKey: "static secret"}.AsManagedStreamingIAMMechanism().Authenticate(t.Context(), s.address)
	if _, valid := s.verifySignature(message); err != nil || !valid {
		t.Errorf("%s is refused (%v)", message, err)
	}
}

// Authenticate only makes a message, and sends none.
func TestTheMachinesCredentialsSignOnlyForMSK(t *testing.T) {
	newStandIn(t, "AWS_MSK_IAM")
	const seed = "b-1.shop.a1b2c3.c2.kafka.eu-north-1.amazonaws.com:9098"
	mechanism, err := security{}.iam([]string{seed})
	if err != nil {
		t.Fatal(err)
	}
	for broker, allowed := range map[string]bool{
		seed: true, "boot-a1.c2.kafka-serverless.eu-north-1.amazonaws.com:9098": true,
		"ec2-192-0-2-1.eu-north-1.compute.amazonaws.com:9098": false, "b.kafka.eu-north-1.amazonaws.com.example:9098": false,
	} {
		_, message, err := mechanism.Authenticate(t.Context(), broker)
		if signed := strings.Contains(string(message), `"MACHINE/`) && strings.Contains(string(message), "/eu-north-1/"); signed != allowed || (err == nil) != allowed {
			t.Errorf("%s gets %s (%v)", broker, message, err)
		}
	}
}

func TestOAuthSignsInWithATokenThatIsRenewed(t *testing.T) {
	s := newStandIn(t, "OAUTHBEARER")
	const mechanism = `"label": "SASL_PLAINTEXT", "mechanism": "OAUTHBEARER", "extensions": {"logicalCluster": "lkc-1"}`
	const client = mechanism + `, "token_endpoint_url": "ISSUER", "client_id": "lake", "client_secret": "sesame", "scope": "kafka read"`
	s.expectRecords(client, 3)
	s.expectRecords(`"label": "SASL_PLAINTEXT_OAUTHBEARER", "extensions": {"logicalCluster": "lkc-1"}, "token": "STATIC"`, 1)
	s.expectRefusal(mechanism+`, "token": "wrong secret"`, "Kafka at", "refused the credentials")
	s.expectRefusal(strings.Replace(client, "sesame", "wrong secret", 1), "the token endpoint at", "refused the credentials: invalid_client")
	s.expectRefusal(mechanism, "no way to get a token")
	s.expectRefusal(`"label": "SASL_SSL", "mechanism": "GSSAPI"`, "Kerberos")
}
