// Package mqtt subscribes to topics of an MQTT 3 or 5 broker. Its messages have no ids, so a repeat cannot be recognised.
package mqtt

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"strings"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// ResourceField is the key of the trigger file that names the resource.
const ResourceField = "mqtt_resource_path"

const defaultSessionSeconds = 7 * 24 * 60 * 60

var levels = map[string]byte{"qos0": 0, "qos1": 1, "qos2": 2}

// Trigger is a trigger file.
type Trigger struct {
	Resource string  `json:"mqtt_resource_path"`
	Topics   []Topic `json:"subscribe_topics"`
	ClientID string  `json:"client_id"`
	// Version is v3 or v5.
	Version string `json:"client_version"`
	V3      struct {
		CleanSession bool `json:"clean_session"`
	} `json:"v3_config"`
	V5 struct {
		CleanStart        bool   `json:"clean_start"`
		TopicAliasMaximum uint16 `json:"topic_alias_maximum"`
		SessionSeconds    uint32 `json:"session_expiry_interval"`
	} `json:"v5_config"`
}

// Topic is a filter, with qos0, qos1 or qos2.
type Topic struct {
	Filter string `json:"topic"`
	QoS    string `json:"qos"`
}

// Parse checks a trigger file.
func Parse(file triggers.Spec) (t Trigger, err error) {
	t.V5.SessionSeconds = defaultSessionSeconds
	if err := triggers.DecodeFile(file, &t); err != nil {
		return t, err
	}
	t.Version = cmp.Or(t.Version, "v5")
	var problems triggers.Problems
	problems.Require(ResourceField, "f/shop/mqtt", t.Resource)
	problems.OneOf("client_version", t.Version, "v3", "v5")
	var filters []string
	for i := range t.Topics {
		topic := &t.Topics[i]
		topic.QoS, filters = cmp.Or(topic.QoS, "qos1"), append(filters, topic.Filter)
		if _, known := levels[topic.QoS]; !known {
			problems.Add("subscribe_topics", fmt.Sprintf("qos cannot be %q", topic.QoS), "use qos0, qos1 or qos2")
		}
		if !topic.valid() {
			problems.Add("subscribe_topics", fmt.Sprintf("%q is not a topic filter", topic.Filter), "let + or # stand for a whole level, and put # only at the end")
		}
	}
	problems.Require("subscribe_topics", "[{topic: sensors/#, qos: qos1}]", filters...)
	return t, problems.Err()
}

func (t Topic) valid() bool {
	parts := strings.Split(t.Filter, "/")
	for i, part := range parts {
		if strings.ContainsAny(part, "+#\x00") && part != "+" && (part != "#" || i < len(parts)-1) {
			return false
		}
	}
	return true
}

func (t Topic) matches(topic string) bool {
	parts, given := strings.Split(t.Filter, "/"), strings.Split(topic, "/")
	if parts[0] == "$share" && len(parts) > 2 {
		parts = parts[2:]
	} else if parts[0] == "$queue" {
		parts = parts[1:]
	}
	for i, part := range parts {
		if part == "#" {
			return true
		}
		if i == len(given) || part != "+" && part != given[i] {
			return false
		}
	}
	return len(parts) == len(given)
}

// keepsSession reports whether the broker is asked to hold messages while the trigger is disconnected.
func (t Trigger) keepsSession() bool {
	if t.Version == "v3" {
		return !t.V3.CleanSession
	}
	return !t.V5.CleanStart && t.V5.SessionSeconds > 0
}

// Broker is a server.
type Broker struct {
	trigger Trigger
	server
}

// New connects to nothing. The name makes the client id, unless the file has one, so that the session outlasts a restart.
func New(name string, t Trigger, resource triggers.Spec) (*Broker, error) {
	s, err := readServer(resource)
	if err != nil {
		return nil, err
	}
	// Every broker accepts 23 letters and digits.
	t.ClientID = cmp.Or(t.ClientID, fmt.Sprintf("millrace%x", sha256.Sum256([]byte(name)))[:23])
	return &Broker{trigger: t, server: s}, nil
}

// Hosts names the server.
func (b *Broker) Hosts() []string { return []string{b.address} }

// server is what a resource says.
type server struct {
	address string
	credentials
	// tls is nil for a plain connection.
	tls *tls.Config
}

type credentials struct {
	User     string `json:"username"`
	Password string `json:"password"`
}

type security struct {
	Enabled   bool   `json:"enabled"`
	Authority string `json:"ca_certificate"`
	Bundle    string `json:"pkcs12_client_certificate"`
	Password  string `json:"pkcs12_certificate_password"`
}

// UnmarshalJSON also takes a bare true or false.
func (s *security) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &s.Enabled) == nil {
		return nil
	}
	type fields security
	return json.Unmarshal(data, (*fields)(s))
}

func readServer(resource triggers.Spec) (s server, err error) {
	var r struct {
		Broker      string       `json:"broker"`
		Host        string       `json:"host"`
		Port        adapter.Port `json:"port"`
		TLS         security     `json:"tls"`
		Credentials credentials  `json:"credentials"`
		credentials
	}
	if err := triggers.DecodeResource(ResourceField, resource, &r); err != nil {
		return s, err
	}
	host := cmp.Or(r.Broker, r.Host)
	if host == "" || strings.ContainsAny(host, "/@") {
		return s, triggers.BadResource(ResourceField, "its broker is missing, or is a URL", "give broker a name alone, such as mqtt.example.com")
	}
	s = server{address: net.JoinHostPort(host, r.Port.Or(1883)), credentials: cmp.Or(r.Credentials, r.credentials)}
	if !r.TLS.Enabled {
		return s, nil
	}
	if s.tls, err = adapter.TLS(ResourceField, r.TLS.Authority); err != nil {
		return s, err
	}
	s.address = net.JoinHostPort(host, r.Port.Or(8883))
	if r.TLS.Bundle != "" {
		certificate, err := r.TLS.certificate()
		if err != nil {
			return s, triggers.BadResource(ResourceField, "its pkcs12_client_certificate cannot be read: "+err.Error(), "give the file in base64, with its pkcs12_certificate_password")
		}
		s.tls.Certificates = []tls.Certificate{certificate}
	}
	return s, nil
}

func (s security) certificate() (tls.Certificate, error) {
	bundle, err := base64.StdEncoding.DecodeString(s.Bundle)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, leaf, chain, err := pkcs12.DecodeChain(bundle, s.Password)
	if err != nil {
		return tls.Certificate{}, err
	}
	certificate := tls.Certificate{PrivateKey: key, Certificate: [][]byte{leaf.Raw}}
	for _, link := range chain {
		certificate.Certificate = append(certificate.Certificate, link.Raw)
	}
	return certificate, nil
}

func (s server) String() string { return "the MQTT broker at " + s.address }

func (s server) dial(ctx context.Context) (net.Conn, error) {
	dialer := &net.Dialer{Timeout: adapter.DialTimeout}
	if s.tls == nil {
		return dialer.DialContext(ctx, "tcp", s.address)
	}
	return (&tls.Dialer{NetDialer: dialer, Config: s.tls}).DialContext(ctx, "tcp", s.address)
}

func (s server) unreachable(err error) error { return adapter.Unreachable(s.String(), err) }
