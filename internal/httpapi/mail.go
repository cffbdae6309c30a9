package httpapi

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/httpapi/peer"
	"github.com/millrace/millrace/internal/protocol/email"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// mailPrefix is where Windmill's scripts expect attachments, in the default storage.
const mailPrefix = "windmill_emails/"

// ReceiveMail listens where the settings say, if they do, until stop is called.
func (s *Server) ReceiveMail(secure *tls.Config) (stop func(), err error) {
	if s.Storage.Settings.Email.Listen == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", s.Storage.Settings.Email.Listen)
	if err != nil {
		return nil, diagnostic.InvalidSettings.Errorf("receive mail: %w", err).WithFix("choose another email.listen in the settings")
	}
	if s.isPrivate() && IsLoopback(listener.Addr().String()) {
		listener = peer.Listener{Listener: listener, Refusal: func(cause error) string { return fmt.Sprintf("554 5.7.1 %v\r\n", cause) }}
	}
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if err := email.Serve(ctx, listener, secure, mailHandler{s}); err != nil {
			s.Logger.Error("mail is no longer received", zap.Error(err))
		}
	}()
	return func() { cancel(); <-ended }, nil
}

type mailHandler struct{ *Server }

func (p mailHandler) mailboxOf(ctx context.Context, recipient string) (deploy.Trigger, error) {
	d, err := p.Current(ctx)
	if err != nil {
		return deploy.Trigger{}, p.redact(err)
	}
	name, _ := email.Split(recipient)
	for _, t := range d.Triggers {
		if mailbox, _ := email.Parse(t.Spec); t.Kind == assets.OnEmail && t.Enabled && mailbox.Name(p.Storage.Settings.Workspace) == name {
			return t, nil
		}
	}
	return deploy.Trigger{}, email.ErrNoMailbox
}

// redact keeps the installation's details from a stranger.
func (p mailHandler) redact(err error) error {
	if err == nil || errors.Is(err, planner.ErrPaused) || errors.Is(err, planner.ErrBackpressure) || errors.Is(err, email.ErrTooLarge) {
		return err
	}
	p.Logger.Warn("a mail was deferred", zap.Error(err))
	return errors.New("the mail cannot be stored")
}

func (p mailHandler) Accepts(ctx context.Context, recipient string) error {
	_, err := p.mailboxOf(ctx, recipient)
	return err
}

// Spool implements email.Receiver. All mail counts as one sender.
func (p mailHandler) Spool(ctx context.Context) (io.ReadWriter, func()) {
	t := &reservation{admission: p.admission(), ctx: ctx, sender: "mail"}
	return mailSpool{t.newSpool(), p}, t.end
}

type mailSpool struct {
	io.ReadWriter
	handler mailHandler
}

func (s mailSpool) Read(p []byte) (int, error) {
	n, err := s.ReadWriter.Read(p)
	if isRefusal(err) {
		err = s.handler.redact(err)
	}
	return n, err
}

func (p mailHandler) Deliver(ctx context.Context, recipients []string, raw []byte) error {
	mail, err := email.Read(raw, func(folder, name string, content []byte) (json.RawMessage, error) {
		key := mailPrefix + folder + "/" + safeName(name)
		if err := storage.WriteAll(ctx, p.Storage.Folders.Uploads.Store, key, content); err != nil {
			return nil, err
		}
		return json.Marshal(map[string]string{"s3": key})
	})
	if err != nil {
		return p.redact(err)
	}
	for _, recipient := range recipients {
		t, err := p.mailboxOf(ctx, recipient)
		if errors.Is(err, email.ErrNoMailbox) {
			// Refusing for good would bounce the mail for its other recipients too.
			return errors.New("the triggers have just changed")
		} else if err != nil {
			return err
		}
		record, err := mail.Record(recipient, time.Now())
		if err == nil {
			err = p.SubmitRecord(ctx, t, record)
		}
		if err != nil {
			return p.redact(err)
		}
	}
	return nil
}
