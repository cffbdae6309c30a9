// Package peer tells whether the other end of a loopback connection belongs to the user who runs this process.
// Loopback keeps out other machines, but not this machine's other users, and a browser or curl shows no token.
package peer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"sync"
)

// ErrOtherUser refuses a connection that is not known to be this user's.
var ErrOtherUser = errors.New("without a token, this server answers only to the user who started it")

// Check returns nil if a connection that was accepted comes from this process's user.
func Check(conn net.Conn) error {
	client, server := addressOf(conn.RemoteAddr()), addressOf(conn.LocalAddr())
	if !client.Addr().IsLoopback() {
		return ErrOtherUser
	}
	switch own, err := belongsTo(os.Geteuid(), client, server); {
	case err != nil:
		return fmt.Errorf("cannot tell which user is connecting: %w", err)
	case !own:
		return ErrOtherUser
	}
	return nil
}

func addressOf(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}

type checkKey struct{}

// ConnContext is for an http.Server whose handlers call CheckRequest. Each connection is then looked up at most once.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, checkKey{}, sync.OnceValue(func() error { return Check(conn) }))
}

// CheckRequest is Check for the connection of a request.
func CheckRequest(r *http.Request) error {
	if check, found := r.Context().Value(checkKey{}).(func() error); found {
		return check()
	}
	return ErrOtherUser
}

// Listener closes the connections of other users, after sending them the refusal.
type Listener struct {
	net.Listener
	Refusal func(cause error) string
}

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if err = Check(conn); err == nil {
			return conn, nil
		}
		_, _ = fmt.Fprint(conn, l.Refusal(err))
		_ = conn.Close()
	}
}
