// Package streams names and creates a workspace's streams and buckets on NATS JetStream, and encodes their messages.
package streams

import (
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Subject is a subject of the workspace. Each token is encoded, so any text is safe in one.
func Subject(workspace string, tokens ...string) string {
	subject := "millrace." + Escape(workspace)
	for _, token := range tokens {
		subject += "." + Escape(token)
	}
	return subject
}

// Name is the name of one of the workspace's streams or buckets.
func Name(workspace, role string) string { return "millrace_" + role + "_" + Escape(workspace) }

// Escape keeps lower-case letters, digits and '-', and writes any other byte as _XX.
// Upper case is escaped too, since names become folders on file systems that ignore case.
func Escape(text string) string {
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

// replicas is three on a cluster, and one on a single server. Only a connected client can tell which it has.
// A single server with a leaf-node remote passes for a cluster, until it refuses a stream.
func replicas(js jetstream.JetStream) (int, error) {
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
