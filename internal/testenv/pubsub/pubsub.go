// Package pubsub runs pstest, Google's own fake of Pub/Sub. It is apart from testenv, so that few test binaries link it.
package pubsub

import (
	"net"
	"sync"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"cloud.google.com/go/pubsub/v2/pstest"
	"google.golang.org/grpc"
)

// allowShortDeadlines saves tests the wait of ten seconds for a message to come again.
var allowShortDeadlines = sync.OnceFunc(func() { pstest.SetMinAckDeadline(time.Second) })

// Start gives a server that ends with the test. It keeps nothing on disk.
func Start(t testing.TB) *pstest.Server {
	allowShortDeadlines()
	server := pstest.NewServerWithAddress("127.0.0.1:0")
	t.Cleanup(func() { _ = server.Close() })
	return server
}

// ServeWith serves the same subscriptions at another address, with options such as TLS.
func ServeWith(t testing.TB, server *pstest.Server, options ...grpc.ServerOption) (address string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	front := grpc.NewServer(options...)
	pubsubpb.RegisterSubscriberServer(front, &server.GServer)
	go func() { _ = front.Serve(listener) }()
	t.Cleanup(front.Stop)
	return listener.Addr().String()
}
