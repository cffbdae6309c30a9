package kafka

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/youmark/pkcs8"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// cluster is a resource. Its security settings are nested, or lie beside the brokers under other names.
type cluster struct {
	Brokers  triggers.List   `json:"brokers"`
	Security security        `json:"security"`
	Registry *schemaRegistry `json:"schema_registry"`

	security
	Protocol     string `json:"security_protocol"`
	SASL         string `json:"sasl_mechanism"`
	SASLUser     string `json:"sasl_username"`
	SASLPassword string `json:"sasl_password"`
}

type security struct {
	Label     string `json:"label"`
	Mechanism string `json:"mechanism"`
	User      string `json:"username"`
	Password  string `json:"password"`
	tlsFiles
	oauthClient
	adapter.AWSAccount
	// AWSAuthType is credentials or oidc, as for SQS.
	AWSAuthType string `json:"aws_auth_resource_type"`
}

// tlsFiles are in PEM.
type tlsFiles struct {
	Authority   string `json:"ca"`
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
	KeyPassword string `json:"key_password"`
}

func (c cluster) options() (options []kgo.Opt, err error) {
	flat := c.security
	flat.Label, flat.Mechanism = c.Protocol, c.SASL
	flat.User, flat.Password = cmp.Or(c.SASLUser, flat.User), cmp.Or(c.SASLPassword, flat.Password)
	s := c.Security
	if reflect.ValueOf(s).IsZero() {
		s = flat
	}
	// A label may end in its mechanism.
	label, isOAuth := strings.CutSuffix(strings.ToUpper(s.Label), "_OAUTHBEARER")
	if isOAuth {
		s.Mechanism = "OAUTHBEARER"
	} else if strings.HasSuffix(label, "GSSAPI") || strings.EqualFold(s.Mechanism, "GSSAPI") {
		return nil, triggers.BadResource(ResourceField, "it asks for Kerberos, which Millrace does not have", useMechanism)
	}
	switch label {
	case "PLAINTEXT", "SASL_PLAINTEXT":
	case "SSL", "SASL_SSL":
		config, err := s.tls()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(config))
	default:
		if !reflect.ValueOf(s.signIn()).IsZero() {
			return nil, triggers.BadResource(ResourceField, "its security.label is missing or unknown", "use PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
		}
	}
	if !strings.HasPrefix(label, "SASL") {
		return options, nil
	}
	mechanism, err := s.mechanism(c.Brokers)
	if err != nil {
		return nil, err
	}
	return append(options, kgo.SASL(mechanism)), nil
}

// signIn leaves out the keys that a resource may have for other reasons than signing in.
func (s security) signIn() security {
	s.Region, s.ClientID = "", ""
	return s
}

const useMechanism = "use PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM"

func (s security) mechanism(brokers []string) (mechanism sasl.Mechanism, err error) {
	switch strings.ToUpper(cmp.Or(s.Mechanism, "PLAIN")) {
	case "OAUTHBEARER":
		return s.oauth()
	case "AWS_MSK_IAM":
		return s.iam(brokers)
	case "PLAIN":
		mechanism = plain.Auth{User: s.User, Pass: s.Password}.AsMechanism()
	case "SCRAM-SHA-256":
		mechanism = scram.Auth{User: s.User, Pass: s.Password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		mechanism = scram.Auth{User: s.User, Pass: s.Password}.AsSha512Mechanism()
	default:
		return nil, triggers.BadResource(ResourceField, "its SASL mechanism is not supported", useMechanism)
	}
	if s.User == "" || s.Password == "" {
		return nil, triggers.BadResource(ResourceField, "SASL has no username or no password", "give both")
	}
	return mechanism, nil
}

func (s tlsFiles) tls() (*tls.Config, error) {
	config, err := adapter.TLS(ResourceField, s.Authority)
	if err != nil || s.Certificate == "" && s.Key == "" {
		return config, err
	}
	key, err := s.openKey()
	if err != nil {
		return nil, triggers.BadResource(ResourceField, "its key cannot be decrypted", "correct key_password, and give the key as PKCS #8")
	}
	pair, err := tls.X509KeyPair([]byte(s.Certificate), key)
	if err != nil {
		return nil, triggers.BadResource(ResourceField, "its certificate and key are not a pair: "+err.Error(), "give both in PEM, and an encrypted key as PKCS #8")
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

func (s tlsFiles) openKey() ([]byte, error) {
	block, _ := pem.Decode([]byte(s.Key))
	if block == nil || block.Type != "ENCRYPTED PRIVATE KEY" {
		return []byte(s.Key), nil
	}
	key, err := pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(s.KeyPassword))
	if err != nil {
		return nil, err
	}
	open, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: open}), err
}

// explain gives the fix for the errors that have one. topic may be empty.
func (b *Broker) explain(topic string, err error) error {
	server := "Kafka at " + strings.Join(b.seeds, ", ")
	if fault, ok := diagnostic.As(err, diagnostic.TriggerError, diagnostic.NeedsResync); ok {
		return fault
	}
	refusal, answered := errors.AsType[*kerr.Error](err)
	switch refusal {
	case kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState, kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed:
		return adapter.Refused(ResourceField, server, err)
	case kerr.UnknownTopicOrPartition:
		return diagnostic.TriggerError.Errorf("the topic %q does not exist", topic).WithField("topics").WithFix("create the topic, or correct topics")
	case kerr.FencedInstanceID:
		return diagnostic.TriggerError.New("another process runs this trigger in the group " + b.trigger.Group).WithField("group_id").WithFix("give each installation a group_id of its own")
	case kerr.OffsetOutOfRange:
		return fmt.Errorf("the topic %q no longer holds the next record; the gap is measured on reconnecting", topic)
	}
	if answered {
		return fmt.Errorf("%s: %w", server, err)
	}
	if errors.Is(err, io.EOF) {
		return diagnostic.TriggerError.Errorf("%s hung up: %v", server, err).WithFix("if the broker is running, check that security.label asks for SASL and TLS as it does")
	}
	return adapter.Unreachable(server, err)
}
