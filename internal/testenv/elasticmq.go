package testenv

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

var sharedElasticMQ = sync.OnceValues(startElasticMQ)

// SQS gives the address of the shared ElasticMQ, and a client. The server takes any credentials, and keeps nothing on disk.
func SQS(t testing.TB) (address string, client *sqs.Client) {
	t.Helper()
	address = orFail(t, sharedElasticMQ).Address
	return address, sqsClient(address)
}

func sqsClient(address string) *sqs.Client {
	return sqs.New(sqs.Options{
		Region: s3Region, BaseEndpoint: aws.String("http://" + address), Credentials: credentials.NewStaticCredentialsProvider(s3AccessKey, s3SecretKey, ""),
	})
}

func startElasticMQ() (*Server, error) {
	java, err := javaCommand("elasticmq")
	if err != nil {
		return nil, err
	}
	return start(serverSpec{
		name: "elasticmq", stopSignal: "KILL",
		command: func(_, port string) ([]string, error) {
			return append(slices.Clip(java), "-Drest-sqs.bind-hostname=127.0.0.1", "-Drest-sqs.bind-port="+port,
				"-Dnode-address.host=127.0.0.1", "-Dnode-address.port="+port, "-Drest-stats.enabled=false", "org.elasticmq.server.Main"), nil
		},
		ready: func(ctx context.Context, address string) error {
			_, err := sqsClient(address).ListQueues(ctx, &sqs.ListQueuesInput{}, func(o *sqs.Options) { o.RetryMaxAttempts = 1 })
			return err
		},
	})
}
