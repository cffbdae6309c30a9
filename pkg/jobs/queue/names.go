// Package queue keeps a workspace's event log and job queues on NATS JetStream.
package queue

import (
	"context"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Subject is a subject of the workspace. Each token is encoded, so any text is safe in one.
func Subject(workspace string, tokens ...string) string {
	subject := "millrace." + encode(workspace)
	for _, token := range tokens {
		subject += "." + encode(token)
	}
	return subject
}

// Name is the name of one of the workspace's streams or buckets.
func Name(workspace, role string) string { return "millrace_" + role + "_" + encode(workspace) }

// encode keeps lower-case letters, digits and '-', and writes any other byte as _XX.
// Upper case is escaped too, since names become folders on file systems that ignore case.
func encode(text string) string {
	var b strings.Builder
	for _, c := range []byte(text) {
		if c >= 'a' && c <= 'z' || c >= '0' && c <= '9' || c == '-' {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "_%02x", c)
		}
	}
	return b.String()
}

// Replicas is three on a cluster, and one on a single server. Only a connected client can tell which it has.
// A single server with a leaf-node remote passes for a cluster, until it refuses a stream.
func Replicas(js jetstream.JetStream) (int, error) {
	conn := js.Conn()
	server, cluster := conn.ConnectedServerId(), conn.ConnectedClusterName()
	switch {
	case server == "" || server != conn.ConnectedServerId():
		return 0, nats.ErrDisconnected
	case cluster != "":
		return 3, nil
	}
	return 1, nil
}

// Bodies stores what is too large for a NATS message.
type Bodies interface {
	// Put makes the body durable and returns a name for it.
	Put(ctx context.Context, body []byte) (name string, err error)
	Get(ctx context.Context, name string) ([]byte, error)
}
