package sqs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
	smithytime "github.com/aws/smithy-go/time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

const (
	// perCall and longPoll are the most that SQS allows.
	perCall  = 10
	longPoll = 20 * time.Second
	pulls    = 32
	// The queue's own visibility timeout is kept within these, since it is also how long a crash delays a message.
	minVisibility = 2 * time.Second
	maxVisibility = time.Minute
	// groupIdle is the silence after which every group of a FIFO queue is taken to be locked.
	groupIdle   = 50 * time.Millisecond
	deleteTries = 5
	// longestRetention is the most that a queue can be set to. Until then, a server that missed a delete may send its copy.
	longestRetention = 14 * 24 * time.Hour
	// lagEvery is long because each call is billed, and Amazon's count is slow to change.
	lagEvery = 10 * time.Second
)

type conn struct {
	adapter.Leases
	*Broker
	sqs      *awssqs.Client
	lag      *int64
	lagAsked time.Time
}

// Connect implements triggers.Broker.
func (b *Broker) Connect(ctx context.Context, _ triggers.Progress) (triggers.Conn, error) {
	client, err := b.client(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{Broker: b, sqs: client}
	c.Queue, c.Duration, c.Pulls, c.PerCall = c, maxVisibility, pulls, perCall
	// An account may be allowed to read a queue and not its attributes.
	if seconds, err := c.attribute(ctx, types.QueueAttributeNameVisibilityTimeout); err == nil {
		c.Duration = min(max(time.Duration(seconds)*time.Second, minVisibility), maxVisibility)
	} else if !strings.HasPrefix(codeOf(err), "AccessDenied") {
		return nil, c.explain(err)
	}
	if strings.HasSuffix(b.queue.Path, ".fifo") {
		c.IdleAfter = groupIdle
	}
	c.Start()
	return c, nil
}

func (c *conn) attribute(ctx context.Context, name types.QueueAttributeName) (int64, error) {
	reply, err := c.sqs.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{QueueUrl: &c.trigger.QueueURL, AttributeNames: []types.QueueAttributeName{name}})
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(reply.Attributes[string(name)], 10, 64)
}

func (c *conn) Pull(ctx context.Context) ([]triggers.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*longPoll)
	defer cancel()
	names := c.trigger.MessageAttributes
	if len(names) == 0 {
		names = []string{"All"}
	}
	reply, err := c.sqs.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{
		QueueUrl: &c.trigger.QueueURL, MaxNumberOfMessages: perCall, WaitTimeSeconds: int32(longPoll.Seconds()), VisibilityTimeout: int32(c.Duration.Seconds()),
		MessageAttributeNames: names, MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
	})
	if err != nil {
		return nil, c.explain(err)
	}
	records := make([]triggers.Record, len(reply.Messages))
	for i, message := range reply.Messages {
		records[i] = c.record(message)
	}
	return records, nil
}

func (c *conn) record(m types.Message) triggers.Record {
	headers, attributes := map[string]string{}, map[string]any{}
	for name, value := range m.MessageAttributes {
		attributes[name] = map[string]any{"string_value": value.StringValue, "data_type": value.DataType}
		if headers[name] = aws.ToString(value.StringValue); value.StringValue == nil {
			headers[name] = string(value.BinaryValue)
		}
	}
	r := triggers.Record{
		Payload: []byte(aws.ToString(m.Body)), Headers: headers, ID: aws.ToString(m.MessageId), Handle: m.ReceiptHandle,
		Source: c.queue.Path[strings.LastIndex(c.queue.Path, "/")+1:],
		Extras: map[string]any{
			"queue_url": c.trigger.QueueURL, "message_id": m.MessageId, "receipt_handle": m.ReceiptHandle,
			"attributes": m.Attributes, "message_attributes": attributes,
		},
	}
	if group, grouped := m.Attributes["MessageGroupId"]; grouped {
		r.Key = []byte(group)
	}
	if sent, err := strconv.ParseInt(m.Attributes["SentTimestamp"], 10, 64); err == nil {
		r.Time = time.UnixMilli(sent)
	}
	r.SentAt(r.Time, longestRetention)
	return r
}

// Extend ignores single failures, which are messages that have just been deleted or have been hidden for 12 hours.
func (c *conn) Extend(ctx context.Context, records []triggers.Record, lease time.Duration) error {
	entries := make([]types.ChangeMessageVisibilityBatchRequestEntry, len(records))
	for i, r := range records {
		entries[i] = types.ChangeMessageVisibilityBatchRequestEntry{
			Id: aws.String(strconv.Itoa(i)), ReceiptHandle: r.Handle.(*string), VisibilityTimeout: int32(lease.Seconds()),
		}
	}
	_, err := c.sqs.ChangeMessageVisibilityBatch(ctx, &awssqs.ChangeMessageVisibilityBatchInput{QueueUrl: &c.trigger.QueueURL, Entries: entries})
	return err
}

// Acknowledge deletes the messages. A call can succeed while some of its entries fail, so those are sent again.
func (c *conn) Acknowledge(ctx context.Context, records []triggers.Record) error {
	entries := make([]types.DeleteMessageBatchRequestEntry, len(records))
	for i, r := range records {
		entries[i] = types.DeleteMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: r.Handle.(*string)}
	}
	for try := 1; ; try++ {
		reply, err := c.sqs.DeleteMessageBatch(ctx, &awssqs.DeleteMessageBatchInput{QueueUrl: &c.trigger.QueueURL, Entries: entries})
		if err != nil {
			return c.explain(err)
		}
		if len(reply.Failed) == 0 {
			return nil
		}
		if try == deleteTries {
			return fmt.Errorf("SQS did not delete %d messages, which will be recognised when they come again: %s", len(reply.Failed), aws.ToString(reply.Failed[0].Code))
		}
		entries = slices.DeleteFunc(entries, func(entry types.DeleteMessageBatchRequestEntry) bool {
			return !slices.ContainsFunc(reply.Failed, func(failure types.BatchResultErrorEntry) bool { return aws.ToString(failure.Id) == *entry.Id })
		})
		if err := smithytime.SleepWithContext(ctx, time.Duration(try)*50*time.Millisecond); err != nil {
			return err
		}
	}
}

func (c *conn) Status(ctx context.Context) triggers.Status {
	if time.Since(c.lagAsked) > lagEvery {
		c.lag, c.lagAsked = nil, time.Now()
		if count, err := c.attribute(ctx, types.QueueAttributeNameApproximateNumberOfMessages); err == nil {
			c.lag = &count
		}
	}
	status := c.Leases.Status(ctx)
	status.Lag = c.lag
	return status
}

func codeOf(err error) string {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		// Some servers put a namespace before it.
		code := refusal.ErrorCode()
		return code[strings.LastIndex(code, "#")+1:]
	}
	return ""
}

func (c *conn) explain(err error) error {
	server := "SQS at " + c.queue.Host
	switch code := codeOf(err); code {
	case "":
		return adapter.Unreachable(server, err)
	case "QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue", "InvalidAddress":
		return diagnostic.TriggerError.New("the queue " + c.trigger.QueueURL + " does not exist").WithField("queue_url").WithFix("create the queue, or correct queue_url")
	// Amazon's text for a wrong signature quotes the request, with its session token.
	case "InvalidClientTokenId", "SignatureDoesNotMatch", "InvalidSignatureException", "UnrecognizedClientException", "InvalidSecurity", "ExpiredToken":
		return adapter.Refused(ResourceField, server, errors.New(code))
	case "AccessDenied", "AccessDeniedException":
		return diagnostic.TriggerError.New(server + " denies access: " + err.Error()).WithField(ResourceField).
			WithFix("allow sqs:ReceiveMessage, sqs:DeleteMessage and sqs:ChangeMessageVisibility on the queue")
	}
	return err
}
