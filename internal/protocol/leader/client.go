package leader

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/nats-io/nats.go"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// replyTimeout bounds the wait for a leader that died before it replied.
	replyTimeout = 5 * time.Second
	firstPause   = 5 * time.Millisecond
	longestPause = 500 * time.Millisecond
)

// ErrUnreachable says that the context ended before any leader answered.
var ErrUnreachable = diagnostic.NoLeader.New("no dispatcher is leading the workspace")

// Client calls the leader.
type Client struct {
	// OnFault, if set, is told why a call is about to be repeated.
	OnFault func(error)

	conn      *nats.Conn
	workspace string
	bodies    streams.Bodies
}

// NewClient returns a client of the workspace's leader.
func NewClient(conn *nats.Conn, workspace string, bodies streams.Bodies) *Client {
	return &Client{conn: conn, workspace: workspace, bodies: bodies}
}

// Call repeats the call until a leader answers or the context ends. The planner
// recognises repeated events, so a lost reply doubles nothing.
func (c *Client) Call(ctx context.Context, call Call) (Reply, error) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		reply, err := c.callOnce(ctx, call)
		if err == nil || IsRefusal(err) {
			return reply, err
		} else if c.OnFault != nil {
			c.OnFault(err)
		}
		if smithytime.SleepWithContext(ctx, pause) != nil {
			return Reply{}, fmt.Errorf("%w: %w", ErrUnreachable, err)
		}
	}
}

func (c *Client) callOnce(ctx context.Context, call Call) (reply Reply, err error) {
	encoded, err := encode(call)
	if err != nil {
		return reply, err
	}
	request, err := streams.Pack(ctx, c.bodies, CallSubject(c.workspace), encoded)
	if err != nil {
		return reply, err
	}
	timeout := replyTimeout
	if call.Watch != nil {
		timeout += call.Watch.Wait
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	msg, err := c.conn.RequestMsgWithContext(bounded, request)
	if err != nil {
		return reply, err
	}
	if err := streams.Unpack(ctx, c.bodies, msg.Header, msg.Data, &reply); err != nil {
		return reply, err
	}
	if reply.Unavailable != "" {
		return reply, errors.New(reply.Unavailable)
	}
	return reply, reply.Err()
}

// Submit returns once the event is durable in the log, or refused.
func (c *Client) Submit(ctx context.Context, event events.Event) error {
	_, err := c.Call(ctx, Call{Event: &event})
	return err
}

// Watch waits as described by w. When it returns, history holds all up to the overview's position.
func (c *Client) Watch(ctx context.Context, w Watch) (Overview, error) {
	return c.overview(ctx, Call{Watch: &w})
}

// Overview returns the leader's state in brief.
func (c *Client) Overview(ctx context.Context) (Overview, error) { return c.overview(ctx, Call{}) }

func (c *Client) overview(ctx context.Context, call Call) (Overview, error) {
	reply, err := c.Call(ctx, call)
	if err != nil {
		return Overview{}, err
	}
	return *reply.Overview, nil
}

// OnStop calls stop for each attempt that the leader cancels, until the returned function is called.
func (c *Client) OnStop(stop func(jobs.Attempt)) (unsubscribe func() error, err error) {
	subscription, err := c.conn.Subscribe(StopSubject(c.workspace), func(msg *nats.Msg) {
		var attempt jobs.Attempt
		if json.Unmarshal(msg.Data, &attempt) == nil {
			stop(attempt)
		}
	})
	if err != nil {
		return nil, err
	}
	return subscription.Unsubscribe, nil
}

// Find returns the records of runs, as of the last event that was logged.
func (c *Client) Find(ctx context.Context, f Find) ([]jobs.Run, error) {
	reply, err := c.Call(ctx, Call{Find: &f})
	return reply.Runs, err
}

// maxDepth leaves room to wrap a value in a record, far under the depth at which Go refuses to decode it.
const maxDepth = 1000

// encode refuses a call that could be logged but never read back.
func encode(call Call) (json.RawMessage, error) {
	data, err := json.Marshal(call)
	if err == nil && depth(data) > maxDepth {
		err = fmt.Errorf("a value is nested more than %d deep", maxDepth)
	}
	if err != nil {
		return nil, diagnostic.Refused.Wrap(err)
	}
	return data, nil
}

// depth is how deep valid JSON is nested.
func depth(data []byte) (deepest int) {
	level, inString := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '[' || c == '{':
			level++
			deepest = max(deepest, level)
		case c == ']' || c == '}':
			level--
		}
	}
	return deepest
}
