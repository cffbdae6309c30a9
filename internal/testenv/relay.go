package testenv

import (
	"bytes"
	"net"
	"sync"
	"testing"
)

// Relay passes connections on to a server, and can cut or stall them.
type Relay struct {
	Address string
	// newDecider, if set, gives each connection a function that decides the fate of what its client sends.
	newDecider func() func(sent []byte) Fate

	mu   sync.Mutex
	open map[net.Conn]bool
	down bool
	// flowing is closed unless the relay is stalled.
	flowing chan struct{}
}

// Fate is what becomes of something that a client sends.
type Fate int

// Deliver passes it on. LoseCommit drops it, and LoseReply drops the answer to it; both then end the connection.
const (
	Deliver Fate = iota
	LoseCommit
	LoseReply
)

// NewRelay starts one that ends with the test.
func NewRelay(t testing.TB, to string) *Relay {
	t.Helper()
	return (&Relay{}).start(t, to)
}

func (r *Relay) start(t testing.TB, to string) *Relay {
	t.Helper()
	listener := orFail(t, func() (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") })
	r.Address, r.open, r.flowing = listener.Addr().String(), map[net.Conn]bool{}, make(chan struct{})
	r.Heal()
	t.Cleanup(func() {
		_ = listener.Close()
		r.Heal()
		r.Cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.join(client, to)
		}
	}()
	return r
}

func (r *Relay) join(client net.Conn, to string) {
	defer client.Close()
	if !r.admit(client) {
		return
	}
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.open, client)
	}()
	server, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	defer server.Close()
	answered := make(chan struct{})
	dropReplies := make(chan struct{})
	go func() {
		defer close(answered)
		defer client.Close()
		r.pass(client, server, func([]byte) bool { return !isClosed(dropReplies) })
	}()
	decide := func([]byte) Fate { return Deliver }
	if r.newDecider != nil {
		decide = r.newDecider()
	}
	r.pass(server, client, func(sent []byte) bool {
		fate := decide(sent)
		if fate == LoseReply {
			close(dropReplies)
			if _, err := server.Write(sent); err == nil {
				<-answered
			}
		}
		return fate == Deliver
	})
}

func (r *Relay) admit(client net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.down {
		r.open[client] = true
	}
	return !r.down
}

// pass copies until either end closes, or allows turns something down.
func (r *Relay) pass(to, from net.Conn, allows func([]byte) bool) {
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		r.mu.Lock()
		flowing := r.flowing
		r.mu.Unlock()
		if <-flowing; err != nil || !allows(buffer[:n]) {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// Cut closes every connection, and hangs up on new ones until Heal.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for conn := range r.open {
		_ = conn.Close()
	}
	r.down = true
}

// Stall holds back all that is sent until Heal, and tells neither end, as a broken network does.
func (r *Relay) Stall() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if isClosed(r.flowing) {
		r.flowing = make(chan struct{})
	}
}

// Heal lets connections through again.
func (r *Relay) Heal() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down = false; !isClosed(r.flowing) {
		close(r.flowing)
	}
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Commit is a DuckLake snapshot that Postgres has been sent whole, but for its COMMIT.
type Commit struct {
	// StartupMessage is how the connection began, which names its user and its application.
	StartupMessage string
	// SQL holds the snapshot's message and stamp.
	SQL string
}

// NewCatalogRelay is a relay to Postgres without TLS. Each snapshot's COMMIT waits for decide.
func NewCatalogRelay(t testing.TB, to string, decide func(Commit) Fate) *Relay {
	t.Helper()
	return (&Relay{newDecider: func() func([]byte) Fate {
		var commit Commit
		return func(sent []byte) Fate {
			switch {
			case commit.StartupMessage == "":
				commit.StartupMessage = string(sent)
			case bytes.Contains(sent, []byte("INSERT INTO")) && bytes.Contains(sent, []byte("ducklake_snapshot_changes")):
				commit.SQL = string(sent)
			case bytes.Contains(sent, []byte("ROLLBACK\x00")):
				commit.SQL = ""
			case commit.SQL != "" && bytes.Contains(sent, []byte("COMMIT\x00")):
				defer func() { commit.SQL = "" }()
				return decide(commit)
			}
			return Deliver
		}
	}}).start(t, to)
}
