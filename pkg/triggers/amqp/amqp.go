// Package amqp reads a queue of RabbitMQ, or of another AMQP 0-9-1 broker. A message is known by its message_id, if it has one.
package amqp

import (
	"cmp"
	"crypto/tls"
	"net"
	"strings"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// ResourceField is the key of the trigger file that names the resource.
const ResourceField = "amqp_resource_path"

const (
	defaultPrefetch = 1000
	// longestName is the protocol's limit. The library would cut a longer name short.
	longestName = 255
)

// Trigger is a trigger file.
type Trigger struct {
	Resource string `json:"amqp_resource_path"`
	Queue    string `json:"queue_name"`
	// Exchange, if it has a name, is bound to the queue.
	Exchange struct {
		Name        string   `json:"exchange_name"`
		RoutingKeys []string `json:"routing_keys"`
	} `json:"exchange"`
	Options struct {
		DeclareQueue bool   `json:"declare_queue"`
		Prefetch     uint16 `json:"prefetch_count"`
	} `json:"options"`
}

// Parse checks a trigger file.
func Parse(file triggers.Spec) (t Trigger, err error) {
	t.Options.DeclareQueue = true
	if err := triggers.DecodeFile(file, &t); err != nil {
		return t, err
	}
	t.Options.Prefetch = cmp.Or(t.Options.Prefetch, defaultPrefetch)
	var problems triggers.Problems
	problems.Require(ResourceField, "f/shop/rabbit", t.Resource)
	problems.Require("queue_name", "orders", t.Queue)
	if len(t.Queue) > longestName {
		problems.Add("queue_name", "queue_name is too long", "use at most 255 bytes")
	}
	if t.Exchange.Name == "" && len(t.Exchange.RoutingKeys) > 0 {
		problems.Add("exchange", "exchange has routing_keys and no exchange_name", "add exchange_name, or remove exchange")
	}
	return t, problems.Err()
}

// Broker is a queue.
type Broker struct {
	name                           string
	trigger                        Trigger
	address, user, password, vhost string
	// tls is nil for a plain connection.
	tls *tls.Config
}

// New connects to nothing. The broker shows the connection under the name.
func New(name string, t Trigger, resource triggers.Spec) (b *Broker, err error) {
	var r struct {
		Host      string       `json:"host"`
		Port      adapter.Port `json:"port"`
		User      string       `json:"username"`
		Password  string       `json:"password"`
		VHost     string       `json:"vhost"`
		TLS       bool         `json:"tls"`
		Authority string       `json:"ca"`
	}
	if err := triggers.DecodeResource(ResourceField, resource, &r); err != nil {
		return nil, err
	}
	if r.Host == "" || strings.ContainsAny(r.Host, "/@") {
		return nil, triggers.BadResource(ResourceField, "its host is missing, or is a URL", "give host a name alone, such as rabbit.example.com")
	}
	b = &Broker{name: name, trigger: t, address: net.JoinHostPort(r.Host, r.Port.Or(5672)), user: r.User, password: r.Password, vhost: cmp.Or(r.VHost, "/")}
	if r.User == "" {
		b.user, b.password = "guest", "guest"
	}
	if r.TLS {
		if b.tls, err = adapter.TLS(ResourceField, r.Authority); err != nil {
			return nil, err
		}
		b.address, b.tls.ServerName = net.JoinHostPort(r.Host, r.Port.Or(5671)), r.Host
	}
	return b, nil
}

// Hosts names the server.
func (b *Broker) Hosts() []string { return []string{b.address} }
