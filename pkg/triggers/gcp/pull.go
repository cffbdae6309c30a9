package gcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/oauth2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

const (
	pulls = 8
	// perCall is the most that a pull returns. That many ids also fit in one acknowledgement.
	perCall      = 1000
	largestReply = 64 << 20
	pullTimeout  = 90 * time.Second
	// defaultDeadline is Pub/Sub's default deadline, and its shortest. maxDeadline bounds how long a crash delays an extended message.
	defaultDeadline = 10 * time.Second
	maxDeadline     = time.Minute
	// keyIdle is the silence after which every ordering key is taken to wait for an acknowledgement.
	keyIdle = 50 * time.Millisecond
	// pingEvery is long, because Google hangs up on a client that pings often.
	pingEvery = 5 * time.Minute
)

// conn uses the library's generated client. The one built on it acknowledges in the background,
// and brings packages whose set-up every engine would pay for at its start.
type conn struct {
	adapter.Leases
	*Broker
	link   *grpc.ClientConn
	client pubsubpb.SubscriberClient
}

// Connect implements triggers.Broker.
func (b *Broker) Connect(ctx context.Context, _ triggers.Progress) (triggers.Conn, error) {
	link, err := b.dial()
	if err != nil {
		return nil, err
	}
	c := &conn{Broker: b, link: link, client: pubsubpb.NewSubscriberClient(link)}
	subscription, err := c.ensure(ctx)
	if err != nil {
		_ = link.Close()
		return nil, err
	}
	if b.pushed() {
		return &idle{}, link.Close()
	}
	c.Queue, c.Pulls, c.PerCall = c, pulls, perCall
	c.Duration = min(cmp.Or(time.Duration(subscription.GetAckDeadlineSeconds())*time.Second, defaultDeadline), maxDeadline)
	if subscription.GetEnableMessageOrdering() {
		c.IdleAfter = keyIdle
	}
	c.Start()
	return c, nil
}

func (b *Broker) dial() (*grpc.ClientConn, error) {
	options := []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(largestReply)), grpc.WithDisableServiceConfig(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingEvery}),
	}
	if b.account == nil {
		return grpc.NewClient("passthrough:///"+b.endpoint, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	}
	tokens := b.account.TokenSource(context.WithValue(context.Background(), oauth2.HTTPClient, b.web))
	if _, err := tokens.Token(); err != nil {
		if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
			return nil, adapter.Refused(ResourceField, "Google", fmt.Errorf("%.200s", bytes.TrimSpace(refusal.Body)))
		}
		return nil, diagnostic.TriggerError.New("cannot sign in to Google: " + err.Error()).WithField(ResourceField).WithFix("check the resource's private_key, and that its token_uri can be reached")
	}
	return grpc.NewClient("passthrough:///"+b.endpoint, append(options, grpc.WithTransportCredentials(credentials.NewTLS(b.tls)), grpc.WithPerRPCCredentials(bearer{tokens}))...)
}

type bearer struct{ oauth2.TokenSource }

func (bearer) RequireTransportSecurity() bool { return true }

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	token, err := b.Token()
	if err != nil {
		return nil, err
	}
	return map[string]string{"authorization": "Bearer " + token.AccessToken}, nil
}

// ensure finds the subscription, or makes or updates it. It is nil for an account that may only pull from it.
func (c *conn) ensure(ctx context.Context) (*pubsubpb.Subscription, error) {
	found, err := c.client.GetSubscription(ctx, &pubsubpb.GetSubscriptionRequest{Subscription: c.subscription})
	managed, missing := c.trigger.Mode == "create_update", status.Code(err) == codes.NotFound
	switch {
	case !managed && status.Code(err) == codes.PermissionDenied:
		return nil, nil
	case err != nil && (!managed || !missing):
		return nil, c.explain(err)
	case !managed:
		return found, nil
	case !missing && found.Topic != c.topic:
		return nil, diagnostic.TriggerError.Errorf("%s reads %s, which cannot be changed", c.subscription, found.Topic).WithField("topic_id").
			WithFix("choose another subscription_id, or correct topic_id")
	}
	push := &pubsubpb.PushConfig{}
	if c.pushed() {
		if push.PushEndpoint = cmp.Or(c.trigger.Push.Endpoint, found.GetPushConfig().GetPushEndpoint()); push.PushEndpoint == "" {
			return nil, diagnostic.TriggerError.New("a new push subscription needs the URL to push to").WithField("delivery_config").WithFix(endpointFix)
		}
		if c.trigger.Push.Authenticate {
			token := &pubsubpb.PushConfig_OidcToken{ServiceAccountEmail: c.trigger.Push.Account, Audience: c.trigger.Push.Audience}
			push.AuthenticationMethod = &pubsubpb.PushConfig_OidcToken_{OidcToken: token}
		}
	}
	wanted := &pubsubpb.Subscription{Name: c.subscription, Topic: c.topic, PushConfig: push, AckDeadlineSeconds: int32(defaultDeadline.Seconds())}
	if missing {
		found, err = c.client.CreateSubscription(ctx, wanted)
	} else if c.pushed() || found.GetPushConfig().GetPushEndpoint() != "" {
		found, err = c.client.UpdateSubscription(ctx, &pubsubpb.UpdateSubscriptionRequest{Subscription: wanted, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"push_config"}}})
	}
	if status.Code(err) == codes.NotFound {
		return nil, diagnostic.TriggerError.New("the topic " + c.topic + " does not exist").WithField("topic_id").WithFix("create the topic, or correct topic_id")
	}
	return found, c.explain(err)
}

func (c *conn) Pull(ctx context.Context) ([]triggers.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	reply, err := c.client.Pull(ctx, &pubsubpb.PullRequest{Subscription: c.subscription, MaxMessages: perCall})
	if err != nil && status.Code(err) != codes.DeadlineExceeded {
		return nil, c.explain(err)
	}
	var records []triggers.Record
	for _, received := range reply.GetReceivedMessages() {
		m := received.GetMessage()
		r := c.record(message{Data: m.GetData(), Attributes: m.GetAttributes(), ID: m.GetMessageId(), Published: m.GetPublishTime().AsTime(), OrderingKey: m.GetOrderingKey()})
		r.Handle = received.GetAckId()
		records = append(records, r)
	}
	return records, nil
}

func ackIDs(records []triggers.Record) []string {
	ids := make([]string, len(records))
	for i, r := range records {
		ids[i] = r.Handle.(string)
	}
	return ids
}

func (c *conn) Extend(ctx context.Context, records []triggers.Record, lease time.Duration) error {
	_, err := c.client.ModifyAckDeadline(ctx, &pubsubpb.ModifyAckDeadlineRequest{Subscription: c.subscription, AckIds: ackIDs(records), AckDeadlineSeconds: int32(lease.Seconds())})
	return err
}

func (c *conn) Acknowledge(ctx context.Context, records []triggers.Record) error {
	_, err := c.client.Acknowledge(ctx, &pubsubpb.AcknowledgeRequest{Subscription: c.subscription, AckIds: ackIDs(records)})
	return c.explain(err)
}

func (c *conn) Close() error { return errors.Join(c.Leases.Close(), c.link.Close()) }

func (b *Broker) explain(err error) error {
	server := "Pub/Sub at " + b.endpoint
	switch status.Code(err) {
	case codes.NotFound:
		return diagnostic.TriggerError.New("the subscription " + b.subscription + " does not exist").WithField("subscription_id").
			WithFix("correct subscription_id, or set subscription_mode to create_update")
	case codes.Unauthenticated, codes.PermissionDenied:
		return adapter.Refused(ResourceField, server, err)
	case codes.Unavailable, codes.DeadlineExceeded:
		return adapter.Unreachable(server, err)
	}
	return err
}

// idle is the connection of a push subscription that has been set up.
type idle struct{ adapter.Feed }

func (*idle) Ack(context.Context, []triggers.Record) error { return nil }
func (*idle) Close() error                                 { return nil }
