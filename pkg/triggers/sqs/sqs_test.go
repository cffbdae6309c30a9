package sqs

import (
	"errors"
	"net/http"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

// hostNoter sends nothing.
type hostNoter struct{ host string }

func (n *hostNoter) Do(r *http.Request) (*http.Response, error) {
	n.host = r.URL.Host
	return nil, errors.New("not sent")
}

func TestFIPSAndDualStackChooseOnlyAmongAmazonsUsualEndpoints(t *testing.T) {
	const private = "vpce-1a2b.sqs.us-east-2.vpce.amazonaws.com"
	for _, c := range []struct{ host, fips, dualStack, want string }{
		{"sqs.us-east-2.amazonaws.com", "false", "false", "sqs.us-east-2.amazonaws.com"},
		{"sqs.us-east-2.amazonaws.com", "true", "false", "sqs-fips.us-east-2.amazonaws.com"},
		{"sqs.us-east-2.amazonaws.com", "false", "true", "sqs.us-east-2.api.aws"},
		{"us-east-2.queue.amazonaws.com", "true", "false", "sqs-fips.us-east-2.amazonaws.com"},
		{"sqs-fips.us-east-2.amazonaws.com", "true", "true", "sqs-fips.us-east-2.amazonaws.com"},
		{private, "true", "true", private},
	} {
		t.Setenv("AWS_USE_FIPS_ENDPOINT", c.fips)
		t.Setenv("AWS_USE_DUALSTACK_ENDPOINT", c.dualStack)
		b, err := New("", Trigger{QueueURL: "https://" + c.host + "/1/orders"}, []byte(`{"awsAccessKeyId": "k", "awsSecretAccessKey": "s"}`))
		if err != nil {
			t.Fatal(err)
		}
		client, err := b.client(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		var noter hostNoter
		_, err = client.ReceiveMessage(t.Context(), &awssqs.ReceiveMessageInput{QueueUrl: &b.trigger.QueueURL},
			func(o *awssqs.Options) { o.HTTPClient, o.Retryer = &noter, aws.NopRetryer{} })
		if noter.host != c.want {
			t.Errorf("%+v went to %q: %v", c, noter.host, err)
		}
	}
}
