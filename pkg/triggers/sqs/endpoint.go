package sqs

import (
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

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

// keepSTSEndpoint does the same for an STS that the environment names.
func keepSTSEndpoint(o *sts.Options) {
	if o.BaseEndpoint != nil {
		o.EndpointOptions.UseFIPSEndpoint, o.EndpointOptions.UseDualStackEndpoint = aws.FIPSEndpointStateDisabled, aws.DualStackEndpointStateDisabled
	}
}
