package email

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/emersion/go-message"
	_ "github.com/emersion/go-message/charset" // decodes text that is not UTF-8
	"github.com/emersion/go-message/mail"

	"github.com/millrace/millrace/internal/protocol/jsonsize"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// inlineLimit is the size up to which text is an argument itself, rather than an object.
	inlineLimit = 1 << 20
	partLimit   = 1000
	mailExtra   = "mail"
	// textLimit bounds the text that goes into a mail's arguments, once it is JSON.
	textLimit = 48 << 20
)

// ErrTooLarge refuses a mail for good.
var ErrTooLarge = fmt.Errorf("the mail's text is over %d MiB as JSON; send it as an attachment", textLimit>>20)

// Save stores a file of a mail under a name that is unique within the folder, and returns its S3Object.
type Save func(folder, name string, content []byte) (json.RawMessage, error)

// Mail is a message that has been taken apart.
type Mail struct {
	raw     []byte
	id      string
	headers map[string]string
	stored  storedMail
}

type storedMail struct {
	Parsed parsed `json:"parsed"`
	// Raw is set if the message is too long, or not text, to be an argument.
	Raw   json.RawMessage   `json:"raw,omitempty"`
	Extra map[string]string `json:"extra"`
}

type parsed struct {
	Headers     []header     `json:"headers"`
	Text        *string      `json:"text_body"`
	HTML        *string      `json:"html_body"`
	Attachments []attachment `json:"attachments"`
	// size counts the text so far.
	size int
}

type header struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type attachment struct {
	Headers  []header `json:"headers"`
	Filename string   `json:"filename"`
	// Body is the text of a short text file, and otherwise the same as File.
	Body any             `json:"body"`
	File json.RawMessage `json:"file"`
}

// Read stores a message's attachments. One that is malformed keeps what can be read of it, and is still whole as raw_email.
func Read(raw []byte, save Save) (m Mail, err error) {
	m = Mail{raw: raw, headers: map[string]string{}, stored: storedMail{Parsed: parsed{Headers: []header{}, Attachments: []attachment{}}}}
	folder := fmt.Sprintf("%.16x", sha256.Sum256(raw))
	if len(raw) > inlineLimit || !utf8.Valid(raw) {
		if m.stored.Raw, err = save(folder, "raw.eml", raw); err != nil {
			return m, err
		}
	}
	entity, _ := message.Read(bytes.NewReader(raw))
	if entity == nil {
		return m, nil
	}
	p := &m.stored.Parsed
	m.id, p.Headers = strings.Trim(entity.Header.Get("Message-Id"), "<> "), headersOf(entity.Header)
	for _, h := range p.Headers {
		name := strings.ToLower(h.Name)
		m.headers[name] = cmp.Or(m.headers[name], h.Value)
	}
	_ = entity.Walk(func(path []int, part *message.Entity, _ error) error {
		if len(p.Attachments) >= partLimit || len(path) > 50 {
			return io.EOF
		} else if kind, _, _ := part.Header.ContentType(); !strings.HasPrefix(kind, "multipart/") {
			err = p.add(part, folder, save)
		}
		return err
	})
	return m, err
}

func headersOf(h message.Header) []header {
	all := []header{}
	for fields := h.Fields(); fields.Next(); {
		text, err := fields.Text()
		if err != nil {
			text = fields.Value()
		}
		all = append(all, header{Name: fields.Key(), Value: text})
	}
	return all
}

func (p *parsed) add(part *message.Entity, folder string, save Save) (err error) {
	content, _ := io.ReadAll(part.Body) // A broken encoding leaves what came before it.
	kind, _, _ := part.Header.ContentType()
	disposition, _, _ := part.Header.ContentDisposition()
	filename, _ := (&mail.AttachmentHeader{Header: part.Header}).Filename()
	if disposition != "attachment" && filename == "" {
		switch {
		case (kind == "text/plain" || kind == "") && p.Text == nil:
			p.Text = new(string(content))
			return p.count(*p.Text)
		case kind == "text/html" && p.HTML == nil:
			p.HTML = new(string(content))
			return p.count(*p.HTML)
		}
	}
	a := attachment{Headers: headersOf(part.Header), Filename: filename}
	if a.File, err = save(fmt.Sprintf("%s/attachments/%d", folder, len(p.Attachments)), cmp.Or(filename, "attachment"), content); err != nil {
		return err
	}
	if a.Body = a.File; strings.HasPrefix(kind, "text/") && len(content) <= inlineLimit && utf8.Valid(content) {
		text := string(content)
		a.Body, err = text, p.count(text)
	}
	for _, h := range a.Headers {
		err = cmp.Or(err, p.count(h.Name+h.Value))
	}
	p.Attachments = append(p.Attachments, a)
	return err
}

func (p *parsed) count(text string) error {
	if p.size += jsonsize.Of(text); p.size > textLimit {
		return ErrTooLarge
	}
	return nil
}

// Record is the mail as one of its recipients gets it. The two share their payload.
func (m Mail) Record(recipient string, at time.Time) (triggers.Record, error) {
	_, m.stored.Extra = Split(recipient)
	details, err := json.Marshal(m.stored)
	if m.raw == nil {
		m.raw = []byte{} // A record's nil means a tombstone.
	}
	record := triggers.Record{Payload: m.raw, Headers: m.headers, Source: recipient, ID: m.id, Time: at, Extras: map[string]any{mailExtra: string(details)}}
	record.SentAt(time.Time{}, resentFor)
	return record, err
}

// resentFor is longer than mail servers keep trying, which is 4 to 5 days by RFC 5321.
const resentFor = 14 * 24 * time.Hour

// Args are the arguments of main for a mail's record.
func Args(record triggers.Record) (map[string]any, error) {
	details, isMail := record.Extras[mailExtra].(string)
	if !isMail {
		return nil, errors.New("the record holds no mail")
	}
	var stored struct{ Parsed, Raw, Extra json.RawMessage }
	if err := json.Unmarshal([]byte(details), &stored); err != nil {
		return nil, fmt.Errorf("read a stored mail: %w", err)
	}
	args := map[string]any{"parsed_email": stored.Parsed, "raw_email": stored.Raw, "email_extra_args": stored.Extra}
	if stored.Raw == nil {
		args["raw_email"] = string(record.Payload)
	}
	return args, nil
}
