package testenv

import (
	"io"
	"net"
	"sync"
	"testing"
)

// Relay passes connections on to a server, and can cut them.
type Relay struct {
	Address string

	mu   sync.Mutex
	open []net.Conn
	down bool
}

// NewRelay starts one that ends with the test.
func NewRelay(t testing.TB, to string) *Relay {
	t.Helper()
	listener := orFail(t, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") })
	r := &Relay{Address: listener.Addr().String()}
	t.Cleanup(func() {
		_ = listener.Close()
		r.Cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.join(client, to)
		}
	}()
	return r
}

func (r *Relay) join(client net.Conn, to string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down {
		_ = client.Close()
		return
	}
	server, err := net.Dial("tcp", to)
	if err != nil {
		_ = client.Close()
		return
	}
	r.open = append(r.open, client, server)
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go pass(client, server)
	go pass(server, client)
}

// Cut closes every connection, and hangs up on new ones until Mend.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.open {
		_ = conn.Close()
	}
	r.open, r.down = nil, true
}

// Mend lets connections through again.
func (r *Relay) Mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = false
}
