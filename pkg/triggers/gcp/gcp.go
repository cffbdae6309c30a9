// Package gcp takes messages from a subscription of Google Pub/Sub, by pull or by push. A message is known by its id.
package gcp

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/oauth2/jwt"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// ResourceField is the key of the trigger file that names the resource.
const ResourceField = "gcp_resource_path"

const (
	googleEndpoint     = "pubsub.googleapis.com:443"
	googleTokens       = "https://oauth2.googleapis.com/token"
	googleCertificates = "https://www.googleapis.com/oauth2/v1/certs"
	scope              = "https://www.googleapis.com/auth/pubsub"
)

// Trigger is a trigger file.
type Trigger struct {
	Resource     string `json:"gcp_resource_path"`
	Project      string `json:"project_id"`
	Topic        string `json:"topic_id"`
	Subscription string `json:"subscription_id"`
	// Delivery is pull or push, and Mode is existing or create_update.
	Delivery string `json:"delivery_type"`
	Mode     string `json:"subscription_mode"`
	Push     struct {
		Authenticate bool   `json:"authenticate"`
		Audience     string `json:"audience"`
		// Endpoint is the URL at which Google reaches the trigger's route.
		Endpoint string `json:"endpoint"`
		// Account is whose tokens are accepted, if not the resource's.
		Account string `json:"service_account"`
	} `json:"delivery_config"`
}

// Parse checks a trigger file.
func Parse(file triggers.Spec) (t Trigger, err error) {
	if err := triggers.DecodeFile(file, &t); err != nil {
		return t, err
	}
	t.Delivery, t.Mode = cmp.Or(t.Delivery, "pull"), cmp.Or(t.Mode, "existing")
	var problems triggers.Problems
	problems.Require(ResourceField, "f/shop/gcloud", t.Resource)
	problems.Require("subscription_id", "orders-millrace", t.Subscription)
	problems.OneOf("delivery_type", t.Delivery, "pull", "push")
	problems.OneOf("subscription_mode", t.Mode, "existing", "create_update")
	if t.Mode == "create_update" {
		problems.Require("topic_id", "orders", t.Topic)
	}
	if endpoint, err := url.Parse(t.Push.Endpoint); t.Push.Endpoint != "" && !adapter.IsVariable(t.Push.Endpoint) && (err != nil || endpoint.Host == "") {
		problems.Add("delivery_config", "delivery_config.endpoint is not a URL", endpointFix)
	}
	return t, problems.Err()
}

const endpointFix = "set delivery_config.endpoint to https://<your host>/api/gcp/w/<workspace>/<the trigger's path>"

// Broker is a subscription.
type Broker struct {
	trigger             Trigger
	topic, subscription string
	endpoint            string
	// account is nil for an emulator, which has neither TLS nor credentials.
	account *jwt.Config
	tls     *tls.Config
	web     *http.Client
	certs   signingCerts
}

// New connects to nothing.
func New(_ string, t Trigger, resource triggers.Spec) (*Broker, error) {
	var r struct {
		Project      string `json:"project_id"`
		Email        string `json:"client_email"`
		Key          string `json:"private_key"`
		KeyID        string `json:"private_key_id"`
		Tokens       string `json:"token_uri"`
		Certificates string `json:"auth_provider_x509_cert_url"`
		Endpoint     string `json:"endpoint"`
		Emulator     string `json:"emulator_host"`
		Authority    string `json:"ca"`
	}
	if err := triggers.DecodeResource(ResourceField, resource, &r); err != nil {
		return nil, err
	}
	secure, err := adapter.TLS(ResourceField, r.Authority)
	if err != nil {
		return nil, err
	}
	retrying := retryablehttp.NewClient()
	retrying.Logger, retrying.RetryMax, retrying.HTTPClient.Timeout = nil, 2, adapter.DialTimeout
	b := &Broker{trigger: t, tls: secure, endpoint: cmp.Or(r.Emulator, os.Getenv("PUBSUB_EMULATOR_HOST")), web: retrying.StandardClient()}
	b.certs.url, b.certs.web = cmp.Or(r.Certificates, googleCertificates), b.web
	b.trigger.Push.Account = cmp.Or(t.Push.Account, r.Email)
	project := cmp.Or(t.Project, r.Project)
	b.topic, b.subscription = fullName(project, "topics", t.Topic), fullName(project, "subscriptions", t.Subscription)
	if b.endpoint == "" {
		b.endpoint = cmp.Or(r.Endpoint, googleEndpoint)
		b.account = &jwt.Config{Email: r.Email, PrivateKey: []byte(r.Key), PrivateKeyID: r.KeyID, TokenURL: cmp.Or(r.Tokens, googleTokens), Scopes: []string{scope}}
	}
	_, _, malformed := net.SplitHostPort(b.endpoint)
	switch {
	case strings.HasPrefix(b.subscription, "projects//"), t.Mode == "create_update" && strings.HasPrefix(b.topic, "projects//"):
		return nil, triggers.BadResource(ResourceField, "it has no project_id", "add project_id to it, or to the trigger file")
	case malformed != nil || strings.Contains(b.endpoint, "/"):
		return nil, triggers.BadResource(ResourceField, "its endpoint or emulator_host is not an address", "write a host and a port, such as localhost:8085")
	case b.account != nil && b.connects() && (r.Email == "" || r.Key == ""):
		return nil, triggers.BadResource(ResourceField, "it has no client_email or no private_key", "make its value a service account's whole JSON key")
	case b.pushed() && t.Push.Authenticate && b.trigger.Push.Account == "":
		return nil, triggers.BadResource(ResourceField, "it has no client_email to check tokens against", "add client_email, or set delivery_config.service_account")
	}
	return b, nil
}

func fullName(project, collection, id string) string {
	if strings.HasPrefix(id, "projects/") {
		return id
	}
	return fmt.Sprintf("projects/%s/%s/%s", project, collection, id)
}

// pushed reports whether the messages come to Accept.
func (b *Broker) pushed() bool { return b.trigger.Delivery == "push" }

// connects reports whether Connect has anything to do. For push it only sets the subscription up, and yields no records.
func (b *Broker) connects() bool { return !b.pushed() || b.trigger.Mode == "create_update" }

// Hosts names the server, if the broker connects to one.
func (b *Broker) Hosts() []string {
	if !b.connects() {
		return nil
	}
	return []string{b.endpoint}
}

// longestRetention is the most that a topic or a subscription can be set to.
const longestRetention = 31 * 24 * time.Hour

func (b *Broker) record(m message) triggers.Record {
	r := triggers.Record{
		Payload: m.Data, Headers: m.Attributes, Source: b.subscription, ID: m.ID, Time: m.Published,
		Extras: map[string]any{
			"message_id": m.ID, "subscription": b.subscription, "ordering_key": nil, "attributes": m.Attributes,
			"delivery_type": b.trigger.Delivery, "publish_time": m.Published.Format(time.RFC3339Nano),
		},
	}
	if r.SentAt(m.Published, longestRetention); m.Data == nil {
		r.Payload = []byte{}
	}
	if m.OrderingKey != "" {
		r.Key, r.Extras["ordering_key"] = []byte(m.OrderingKey), m.OrderingKey
	}
	return r
}

// message has the names of a push request.
type message struct {
	Data        []byte            `json:"data"`
	Attributes  map[string]string `json:"attributes"`
	ID          string            `json:"messageId"`
	Published   time.Time         `json:"publishTime"`
	OrderingKey string            `json:"orderingKey"`
}
