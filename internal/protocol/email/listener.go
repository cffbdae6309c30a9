package email

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync/atomic"
)

// commandBytes is how much a sender may send that is not a message, before it must get on with one.
const commandBytes = 1 << 20

var errLongCommand = errors.New("the command is too long")

// meteredListener bounds the length of commands. The library holds a command whole, and has one limit for it and for a message's lines.
type meteredListener struct{ net.Listener }

func (l meteredListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &meteredConn{Conn: conn}, nil
}

type meteredConn struct {
	net.Conn
	// unclaimed is what has been read since the last part of a message.
	unclaimed atomic.Int64
}

func meterOf(conn net.Conn) *meteredConn {
	if secure, isTLS := conn.(*tls.Conn); isTLS {
		conn = secure.NetConn()
	}
	return conn.(*meteredConn)
}

func (c *meteredConn) Read(p []byte) (int, error) {
	if c.unclaimed.Load() > commandBytes {
		return 0, errLongCommand
	}
	n, err := c.Conn.Read(p)
	c.unclaimed.Add(int64(n))
	return n, err
}

// messageReader tells the meter that what it reads is no command.
type messageReader struct {
	io.Reader
	meter *meteredConn
}

func (r messageReader) Read(p []byte) (int, error) {
	r.meter.unclaimed.Store(0)
	return r.Reader.Read(p)
}
