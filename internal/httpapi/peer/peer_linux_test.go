package peer

import (
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

const otherUser, thirdUser = 65533, 65532

// connection is a client whose socket belongs to a user other than root, and the addresses as its server sees them.
type connection struct {
	*net.TCPConn
	uid            int
	client, server netip.AddrPort
}

func connect(t *testing.T, host string) connection {
	listener := testenv.Must(net.Listen("tcp", net.JoinHostPort(host, "0")))
	defer listener.Close()
	c := connection{TCPConn: testenv.Must(net.Dial("tcp", listener.Addr().String())).(*net.TCPConn), uid: os.Geteuid()}
	accepted := testenv.Must(listener.Accept())
	t.Cleanup(func() { _, _ = c.Close(), accepted.Close() })
	if c.client, c.server = addressOf(accepted.RemoteAddr()), addressOf(accepted.LocalAddr()); c.uid == 0 {
		c.uid = otherUser
		_ = testenv.Must(c.SyscallConn()).Control(func(fd uintptr) { testenv.Must(0, syscall.Fchown(int(fd), otherUser, -1)) })
	}
	return c
}

func loopbacks() []string {
	listener, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		return []string{"127.0.0.1"} // This machine has no IPv6.
	}
	defer listener.Close()
	return []string{"127.0.0.1", "::1"}
}

func TestAConnectionBelongsToItsUserUntilItIsClosed(t *testing.T) {
	for _, host := range loopbacks() {
		c := connect(t, host)
		listed := testenv.Must(fromProc(c.client, c.server))
		if listed.uid != uint64(c.uid) || listed.inode == 0 {
			t.Errorf("%s: /proc has %+v, want the user %d", host, listed, c.uid)
		}
		if found, err := fromSockDiag(c.client, c.server); err != nil {
			t.Logf("%s: /proc stands in for sock_diag here: %v", host, err)
		} else if found != listed {
			t.Errorf("%s: sock_diag has %+v, and /proc %+v", host, found, listed)
		}
		if !testenv.Must(belongsTo(c.uid, c.client, c.server)) || testenv.Must(belongsTo(thirdUser, c.client, c.server)) {
			t.Errorf("%s: the connection is not only its user's", host)
		}
		// The kernel now lists it as root's.
		_ = c.Close()
		if testenv.Must(belongsTo(0, c.client, c.server)) {
			t.Errorf("%s: a connection that was closed passes for root's", host)
		}
	}
}

func TestLsofFindsOnlyTheClientsEndAmongItsUsersProcesses(t *testing.T) {
	for _, host := range loopbacks() {
		c := connect(t, host)
		listed := func(uid int) bool { return testenv.Must(listedByLsof("lsof", uid, c.client, c.server)) }
		if !listed(os.Geteuid()) || listed(thirdUser) {
			t.Errorf("%s: the connection is not only its user's", host)
		}
		if _ = c.Close(); listed(os.Geteuid()) {
			t.Errorf("%s: the server's end passes for the client's", host)
		}
		if own, err := listedByLsof("no-such-lsof", os.Geteuid(), c.client, c.server); own || err == nil {
			t.Errorf("without lsof, the answer is %t, %v", own, err)
		}
	}
}
