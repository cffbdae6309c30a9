// Package nats reads subjects of NATS, as they are published or from a JetStream stream.
package nats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// ResourceField is the key of the trigger file that names the resource.
const ResourceField = "nats_resource_path"

const pingEvery = 10 * time.Second

// Trigger is a trigger file.
type Trigger struct {
	Resource  string   `json:"nats_resource_path"`
	Subjects  []string `json:"subjects"`
	JetStream bool     `json:"use_jetstream"`
	Stream    string   `json:"stream_name"`
	Consumer  string   `json:"consumer_name"`
}

// Parse checks a trigger file.
func Parse(file triggers.Spec) (t Trigger, err error) {
	if err := triggers.DecodeFile(file, &t); err != nil {
		return t, err
	}
	t.Subjects = slices.Compact(slices.Sorted(slices.Values(t.Subjects)))
	var problems triggers.Problems
	problems.Require(ResourceField, "f/shop/nats", t.Resource)
	problems.Require("subjects", `["orders.>"]`, t.Subjects...)
	for _, subject := range t.Subjects {
		if subject != "" && (strings.ContainsAny(subject, " \t\r\n") || slices.Contains(strings.Split(subject, "."), "") || strings.Contains("."+subject, ".>.")) {
			problems.Add("subjects", fmt.Sprintf("%q is not a subject", subject), "join words with dots, with no spaces, and put > only at the end")
		}
	}
	if t.JetStream {
		for _, named := range [][2]string{{"stream_name", t.Stream}, {"consumer_name", t.Consumer}} {
			if problems.Require(named[0], "orders", named[1]); strings.ContainsAny(named[1], " \t\r\n.*>/\\") && !adapter.IsVariable(named[1]) {
				problems.Add(named[0], fmt.Sprintf("%s cannot be %q", named[0], named[1]), "use letters, digits, - and _")
			}
		}
	}
	return t, problems.Err()
}

type auth struct {
	Label    string `json:"label"`
	Token    string `json:"token"`
	User     string `json:"user"`
	Password string `json:"password"`
	Seed     string `json:"seed"`
	JWT      string `json:"jwt"`
}

// Broker is a server or a cluster.
type Broker struct {
	name    string
	trigger Trigger
	// hosts are the servers without the credentials that their URLs may hold.
	servers, hosts []string
	options        []natsgo.Option
}

// New connects to nothing. The server shows the connection under the name.
func New(name string, t Trigger, resource triggers.Spec) (*Broker, error) {
	var r struct {
		Servers   triggers.List `json:"servers"`
		TLS       bool          `json:"require_tls"`
		Authority string        `json:"ca"`
		Auth      auth          `json:"auth"`
		auth
	}
	if err := triggers.DecodeResource(ResourceField, resource, &r); err != nil {
		return nil, err
	}
	b := &Broker{name: name, trigger: t, servers: r.Servers}
	for _, server := range r.Servers {
		if !strings.Contains(server, "://") {
			server = "nats://" + server
		}
		if parsed, err := url.Parse(server); err == nil && parsed.Host != "" && !strings.Contains(server, ",") {
			b.hosts = append(b.hosts, parsed.Host)
		}
	}
	if len(b.hosts) == 0 || len(b.hosts) != len(b.servers) {
		return nil, triggers.BadResource(ResourceField, "its servers are missing, or are not addresses", "write, for example, servers: [nats.example.com:4222]")
	}
	signIn, err := cmp.Or(r.Auth, r.auth).option()
	if err != nil {
		return nil, err
	}
	// The library's own reconnecting would hide an outage.
	b.options = []natsgo.Option{natsgo.Name(name), natsgo.NoReconnect(), natsgo.Timeout(adapter.DialTimeout), natsgo.PingInterval(pingEvery), signIn}
	if r.TLS || r.Authority != "" {
		config, err := adapter.TLS(ResourceField, r.Authority)
		if err != nil {
			return nil, err
		}
		b.options = append(b.options, natsgo.Secure(config))
	}
	return b, nil
}

// option is nil for no credentials. Without a label, the fields that are set decide.
func (a auth) option() (natsgo.Option, error) {
	is := func(label, field string) bool { return a.Label == label || a.Label == "" && field != "" }
	switch {
	case is("JWT", a.JWT), is("NKEY", a.Seed):
		key, err := nkeys.FromSeed([]byte(strings.TrimSpace(a.Seed)))
		if err != nil {
			return nil, triggers.BadResource(ResourceField, "its seed is not an NKey's seed", "give the user's seed, which starts with SU")
		}
		if is("JWT", a.JWT) {
			return natsgo.UserJWT(func() (string, error) { return strings.TrimSpace(a.JWT), nil }, key.Sign), nil
		}
		public, err := key.PublicKey()
		return natsgo.Nkey(public, key.Sign), err
	case is("TOKEN", a.Token):
		return natsgo.Token(a.Token), nil
	case is("USER_PASSWORD", a.User):
		return natsgo.UserInfo(a.User, a.Password), nil
	case a.Label == "", a.Label == "NO_AUTH":
		return nil, nil
	}
	return nil, triggers.BadResource(ResourceField, "its auth.label is unknown", "use NO_AUTH, TOKEN, USER_PASSWORD, NKEY or JWT")
}

// Hosts names the servers.
func (b *Broker) Hosts() []string { return b.hosts }

// Connect implements triggers.Broker.
func (b *Broker) Connect(ctx context.Context, from triggers.Progress) (triggers.Conn, error) {
	if b.trigger.JetStream {
		return b.consume(ctx, from)
	}
	return b.subscribe(ctx)
}

// dial opens a connection whose troubles reach the feed.
func (b *Broker) dial(feed *adapter.Feed) (*natsgo.Conn, error) {
	link, err := natsgo.Connect(strings.Join(b.servers, ","), append(slices.Clip(b.options),
		natsgo.ClosedHandler(func(link *natsgo.Conn) { feed.Fail(b.explain(cmp.Or(link.LastError(), natsgo.ErrConnectionClosed))) }),
		natsgo.ErrorHandler(func(_ *natsgo.Conn, _ *natsgo.Subscription, err error) {
			if !errors.Is(err, natsgo.ErrSlowConsumer) {
				feed.Fail(b.explain(err))
			} else if !b.trigger.JetStream {
				feed.Gap("some messages were dropped, because they came faster than they could be read")
			}
		}))...)
	if err != nil {
		return nil, b.explain(err)
	}
	return link, nil
}

func (b *Broker) explain(err error) error {
	server := "NATS at " + strings.Join(b.hosts, ", ")
	for _, refusal := range []error{natsgo.ErrAuthorization, natsgo.ErrAuthExpired, natsgo.ErrAuthRevoked, natsgo.ErrPermissionViolation, natsgo.ErrNkeysNotSupported} {
		if errors.Is(err, refusal) {
			return adapter.Refused(ResourceField, server, err)
		}
	}
	return adapter.Unreachable(server, err)
}

func (b *Broker) record(subject string, header natsgo.Header, data []byte) triggers.Record {
	r := triggers.Record{
		Payload: data, Source: subject, Headers: map[string]string{},
		Extras: map[string]any{"servers": b.hosts, "subject": subject, "headers": header, "status": nil, "description": nil, "length": len(data)},
	}
	if data == nil {
		r.Payload = []byte{}
	}
	for name, values := range header {
		r.Headers[name] = strings.Join(values, ", ")
	}
	return r
}

// subscription reads core NATS, which keeps nothing and takes no acknowledgements.
type subscription struct {
	adapter.Feed
	link *natsgo.Conn
}

func (b *Broker) subscribe(ctx context.Context) (_ triggers.Conn, err error) {
	s := &subscription{}
	if s.link, err = b.dial(&s.Feed); err != nil {
		return nil, err
	}
	if err := s.listen(ctx, b); err != nil {
		s.link.Close()
		return nil, b.explain(err)
	}
	return s, nil
}

func (s *subscription) listen(ctx context.Context, b *Broker) error {
	for _, subject := range b.trigger.Subjects {
		if _, err := s.link.Subscribe(subject, func(m *natsgo.Msg) {
			record := b.record(m.Subject, m.Header, m.Data)
			record.Time = time.Now()
			s.Offer(record)
		}); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, adapter.DialTimeout)
	defer cancel()
	if err := s.link.FlushWithContext(ctx); err != nil {
		return err
	}
	// A forbidden subject is refused before the flush is answered.
	return s.link.LastError()
}

func (s *subscription) Ack(context.Context, []triggers.Record) error {
	s.Settle()
	return nil
}

func (s *subscription) Close() error {
	s.link.Close()
	return nil
}
