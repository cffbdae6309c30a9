package email

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"strings"
	"time"

	"github.com/emersion/go-smtp"
	"golang.org/x/net/netutil"
)

const (
	// sizeLimit allows for 25 MB of attachments in base64.
	sizeLimit = 40 << 20
	// connectionLimit bounds the memory that senders can take up.
	connectionLimit = 32
	recipientLimit  = 100
	patience        = 5 * time.Minute
)

// ErrNoMailbox refuses an address for good. After any other error, the sender tries again later.
var ErrNoMailbox = errors.New("no trigger has this address")

// Office is where mail goes.
type Office interface {
	Accepts(ctx context.Context, recipient string) error
	// Deliver returns once the mail is durable for every recipient.
	Deliver(ctx context.Context, recipients []string, raw []byte) error
}

// Serve receives mail until the context ends. It relays nothing. With a TLS configuration it offers STARTTLS.
func Serve(ctx context.Context, listener net.Listener, secure *tls.Config, office Office) error {
	server := smtp.NewServer(smtp.BackendFunc(func(*smtp.Conn) (smtp.Session, error) { return &session{ctx: ctx, office: office}, nil }))
	server.Domain, server.TLSConfig, server.EnableSMTPUTF8, server.ErrorLog = "millrace", secure, true, log.New(io.Discard, "", 0)
	server.MaxMessageBytes, server.MaxRecipients, server.ReadTimeout, server.WriteTimeout = sizeLimit, recipientLimit, patience, patience
	// Senders break the standard's limit on a line, and their mail is still wanted.
	server.MaxLineLength = sizeLimit
	defer context.AfterFunc(ctx, func() { _, _ = server.Close(), listener.Close() })()
	if err := server.Serve(netutil.LimitListener(listener, connectionLimit)); ctx.Err() == nil {
		return err
	}
	return nil
}

type session struct {
	ctx        context.Context
	office     Office
	recipients []string
}

func (s *session) Reset()                               { s.recipients = nil }
func (s *session) Logout() error                        { return nil }
func (s *session) Mail(string, *smtp.MailOptions) error { return nil }

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	if err := s.office.Accepts(s.ctx, to); err != nil {
		return reply(err)
	}
	s.recipients = append(s.recipients, to)
	return nil
}

func (s *session) Data(r io.Reader) error {
	raw, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	return reply(s.office.Deliver(s.ctx, s.recipients, raw))
}

func reply(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrNoMailbox):
		return &smtp.SMTPError{Code: 550, EnhancedCode: smtp.EnhancedCode{5, 1, 1}, Message: ErrNoMailbox.Error()}
	}
	cause, _, _ := strings.Cut(err.Error(), "\n")
	return &smtp.SMTPError{Code: 451, EnhancedCode: smtp.EnhancedCode{4, 3, 0}, Message: "try again later: " + cause}
}
