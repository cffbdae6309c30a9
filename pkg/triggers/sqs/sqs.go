// Package sqs reads a standard or FIFO queue of Amazon SQS. A message is known by its id.
package sqs

import (
	"cmp"
	"context"
	"net/url"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// ResourceField is the key of the trigger file that names the resource.
const ResourceField = "aws_resource_path"

const exampleURL = "https://sqs.eu-west-1.amazonaws.com/123456789012/orders"

var (
	amazonHost = regexp.MustCompile(`\.(amazonaws\.com(\.cn)?|api\.aws)$`)
	hostRegion = regexp.MustCompile(`(?:^|\.)([a-z]{2}(?:-[a-z]+)+-\d+)\.`)
)

// Trigger is a trigger file.
type Trigger struct {
	Resource string `json:"aws_resource_path"`
	QueueURL string `json:"queue_url"`
	// AuthType is credentials or oidc.
	AuthType string `json:"aws_auth_resource_type"`
	// MessageAttributes are the ones to ask for. None means all.
	MessageAttributes []string `json:"message_attributes"`
}

// Parse checks a trigger file.
func Parse(file triggers.Spec) (t Trigger, err error) {
	if err := triggers.DecodeFile(file, &t); err != nil {
		return t, err
	}
	t.AuthType = cmp.Or(t.AuthType, "credentials")
	var problems triggers.Problems
	problems.Require(ResourceField, "f/shop/aws", t.Resource)
	problems.OneOf("aws_auth_resource_type", t.AuthType, "credentials", "oidc")
	if _, err := t.queue(); err != nil && !adapter.IsVariable(t.QueueURL) {
		problems = append(problems, err)
	}
	return t, problems.Err()
}

func (t Trigger) queue() (*url.URL, error) {
	queue, err := url.Parse(t.QueueURL)
	if err != nil || queue.Scheme != "https" && queue.Scheme != "http" || queue.Host == "" || len(queue.Path) < 2 {
		return nil, diagnostic.TriggerError.New("queue_url is missing, or is not a queue's URL").WithField("queue_url").WithFix("write, for example, queue_url: " + exampleURL)
	}
	return queue, nil
}

// Broker is a queue.
type Broker struct {
	trigger Trigger
	queue   *url.URL
	account adapter.AWSAccount
}

// New connects to nothing.
func New(_ string, t Trigger, resource triggers.Spec) (*Broker, error) {
	queue, err := t.queue()
	if err != nil {
		return nil, err
	}
	var a adapter.AWSAccount
	if err := triggers.DecodeResource(ResourceField, resource, &a); err != nil {
		return nil, err
	}
	amazons := amazonHost.MatchString(queue.Hostname())
	if named := hostRegion.FindStringSubmatch(queue.Hostname()); amazons && named != nil {
		a.Region = named[1]
	}
	a.Region = cmp.Or(a.Region, "us-east-1")
	if err := a.Check(ResourceField, t.AuthType == "oidc", amazons); err != nil {
		return nil, err
	}
	return &Broker{trigger: t, queue: queue, account: a}, nil
}

// Hosts names the queue's server.
func (b *Broker) Hosts() []string { return []string{b.queue.Host} }

func (b *Broker) client(ctx context.Context) (*awssqs.Client, error) {
	settings, err := b.account.SignIn(ctx, ResourceField, b.trigger.AuthType == "oidc")
	if err != nil {
		return nil, err
	}
	return awssqs.NewFromConfig(settings, b.chooseEndpoint), nil
}

// regionalHost is in the URL that Amazon gives a queue, whichever endpoint it is to be reached by.
var regionalHost = regexp.MustCompile(`^sqs\.[a-z0-9-]+\.amazonaws\.com(\.cn)?$`)

// chooseEndpoint leaves Amazon's usual hosts to the library, which knows their FIPS and dual-stack forms.
// Any other host is itself the endpoint, beside which the library refuses those two settings.
func (b *Broker) chooseEndpoint(o *awssqs.Options) {
	switch {
	case regionalHost.MatchString(b.queue.Host):
		o.BaseEndpoint = nil // AWS_ENDPOINT_URL may be set for a storage.
	case !strings.Contains(b.queue.Host, "queue.amazonaws.com"): // The library knows the successors of these oldest names.
		o.BaseEndpoint = aws.String(b.queue.Scheme + "://" + b.queue.Host)
	}
	if o.BaseEndpoint != nil {
		o.EndpointOptions.UseFIPSEndpoint, o.EndpointOptions.UseDualStackEndpoint = aws.FIPSEndpointStateDisabled, aws.DualStackEndpointStateDisabled
	}
}
