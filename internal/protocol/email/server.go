package email

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"math"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/emersion/go-smtp"
	"golang.org/x/net/netutil"
)

const (
	// sizeLimit allows for 25 MB of attachments in base64.
	sizeLimit       = 40 << 20
	connectionLimit = 32
	recipientLimit  = 100
	ioTimeout       = 5 * time.Minute
)

// ErrNoMailbox refuses an address for good. After any other error but ErrTooLarge, the sender tries again later.
var ErrNoMailbox = errors.New("no trigger has this address")

// Receiver is where mail goes.
type Receiver interface {
	Accepts(ctx context.Context, recipient string) error
	// Deliver returns once the mail is durable for every recipient.
	Deliver(ctx context.Context, recipients []string, raw []byte) error
	// Spool gives a place that a whole mail is written to, and then read from, which bounds the memory that mails take.
	// done is called once it has been delivered.
	Spool(ctx context.Context) (spool io.ReadWriter, done func())
}

// Serve receives mail until the context ends. It relays nothing. With a TLS configuration it offers STARTTLS.
func Serve(ctx context.Context, listener net.Listener, secure *tls.Config, receiver Receiver) error {
	server := smtp.NewServer(smtp.BackendFunc(func(c *smtp.Conn) (smtp.Session, error) {
		return &session{ctx: ctx, receiver: receiver, meter: meterOf(c.Conn())}, nil
	}))
	server.Domain, server.TLSConfig, server.EnableSMTPUTF8, server.ErrorLog = "millrace", secure, true, log.New(io.Discard, "", 0)
	server.MaxMessageBytes, server.MaxRecipients, server.ReadTimeout, server.WriteTimeout = sizeLimit, recipientLimit, ioTimeout, ioTimeout
	// Senders break the standard's limit on a line, and their mail is still wanted.
	server.MaxLineLength = sizeLimit
	defer context.AfterFunc(ctx, func() { _, _ = server.Close(), listener.Close() })()
	if err := server.Serve(meteredListener{netutil.LimitListener(listener, connectionLimit)}); ctx.Err() == nil {
		return err
	}
	return nil
}

type session struct {
	ctx        context.Context
	receiver   Receiver
	meter      *meteredConn
	recipients []string
}

func (s *session) Reset() {
	s.recipients = nil
	s.meter.commandBytesRead.Store(0)
}

func (s *session) Logout() error                        { return nil }
func (s *session) Mail(string, *smtp.MailOptions) error { return nil }

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	if err := s.receiver.Accepts(s.ctx, to); err != nil {
		return reply(err)
	}
	s.recipients = append(s.recipients, to)
	return nil
}

func (s *session) Data(r io.Reader) error {
	spool, done := s.receiver.Spool(s.ctx)
	defer done()
	if _, err := io.Copy(spool, messageReader{r, s.meter}); err != nil {
		// The library reads the rest of a mail that is too large before it answers, and keeps none of it.
		if errors.Is(err, smtp.ErrDataTooLarge) {
			s.meter.commandBytesRead.Store(math.MinInt64)
		}
		return err
	}
	raw, err := io.ReadAll(spool)
	if err != nil {
		return reply(err)
	}
	return reply(s.receiver.Deliver(s.ctx, s.recipients, raw))
}

func reply(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrNoMailbox):
		return &smtp.SMTPError{Code: 550, EnhancedCode: smtp.EnhancedCode{5, 1, 1}, Message: ErrNoMailbox.Error()}
	case errors.Is(err, ErrTooLarge):
		return &smtp.SMTPError{Code: 552, EnhancedCode: smtp.EnhancedCode{5, 3, 4}, Message: ErrTooLarge.Error()}
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return &smtp.SMTPError{Code: 451, EnhancedCode: smtp.EnhancedCode{4, 3, 0}, Message: "try again later: " + cause}
}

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
	// commandBytesRead is what has been read since the last part of a message.
	commandBytesRead atomic.Int64
}

func meterOf(conn net.Conn) *meteredConn {
	if secure, isTLS := conn.(*tls.Conn); isTLS {
		conn = secure.NetConn()
	}
	return conn.(*meteredConn)
}

func (c *meteredConn) Read(p []byte) (int, error) {
	if c.commandBytesRead.Load() > commandBytes {
		return 0, errLongCommand
	}
	n, err := c.Conn.Read(p)
	c.commandBytesRead.Add(int64(n))
	return n, err
}

// messageReader tells the meter that what it reads is no command.
type messageReader struct {
	io.Reader
	meter *meteredConn
}

func (r messageReader) Read(p []byte) (int, error) {
	r.meter.commandBytesRead.Store(0)
	return r.Reader.Read(p)
}
