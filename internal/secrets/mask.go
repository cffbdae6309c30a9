package secrets

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	// marker stands where a secret was.
	marker = "***"
	// shortestSecret leaves out values such as 1 or no, whose masking would garble everything and hide nothing.
	shortestSecret = 4
	// shortestPart is the least of a secret that is worth hiding without the rest.
	shortestPart = 8
)

// Mask hides the secrets that it has been told of. Its methods may be called concurrently, and a nil Mask hides nothing.
type Mask struct {
	mu        sync.Mutex
	encodings [][]byte
}

// Add makes the mask hide secrets from now on.
func (m *Mask) Add(secrets ...string) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, secret := range secrets {
		for _, encoding := range encodingsOf(secret) {
			if !slices.ContainsFunc(m.encodings, func(known []byte) bool { return string(known) == encoding }) {
				m.encodings = append(m.encodings, []byte(encoding))
			}
		}
	}
}

// Secrets returns what the mask hides, for a mask in another process.
func (m *Mask) Secrets() (secrets []string) {
	for _, encoding := range m.known() {
		secrets = append(secrets, string(encoding))
	}
	return secrets
}

func (m *Mask) known() [][]byte {
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.encodings
}

// Text returns the text without its secrets.
func (m *Mask) Text(text string) string {
	encodings := m.known()
	if len(encodings) == 0 {
		return text
	}
	masked, _ := redact([]byte(text), len(text), 0, encodings)
	return string(masked)
}

// JSON masks the keys, strings and numbers of a valid JSON value, which stays valid.
func (m *Mask) JSON(value json.RawMessage) json.RawMessage {
	if len(m.known()) == 0 {
		return value
	}
	var masked []byte
	copied := 0
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	for {
		from := int(decoder.InputOffset())
		token, err := decoder.Token()
		if err != nil {
			return append(masked, value[copied:]...)
		}
		text, _ := token.(string)
		if number, ok := token.(json.Number); ok {
			text = number.String()
		}
		if hidden := m.Text(text); hidden != text {
			start := from + bytes.IndexAny(value[from:], `"-0123456789`)
			quoted, _ := json.Marshal(hidden)
			masked, copied = append(append(masked, value[copied:start]...), quoted...), int(decoder.InputOffset())
		}
	}
}

// Stream masks text that arrives in pieces. It is for one goroutine at a time.
type Stream struct {
	Mask *Mask
	// buffered may be the start of a secret.
	buffered []byte
	// covered counts the bytes of buffered that the last marker already stands for.
	covered int
}

// Next returns as much as is now known to be safe.
func (s *Stream) Next(piece []byte) []byte {
	encodings := s.Mask.known()
	if len(encodings) == 0 {
		return piece
	}
	text := slices.Concat(s.buffered, piece)
	end := len(text)
	for _, encoding := range encodings {
		for i := max(0, len(text)-len(encoding)+1); i < end; i++ {
			if bytes.HasPrefix(encoding, text[i:]) {
				end = i
			}
		}
	}
	masked, covered := redact(text, end, s.covered, encodings)
	s.buffered, s.covered = text[end:], covered
	return masked
}

// End returns what is still buffered. A writer that was killed may have got out most of a secret.
func (s *Stream) End() []byte {
	encodings := s.Mask.known()
	if len(s.buffered) >= shortestPart {
		encodings = [][]byte{s.buffered}
	}
	masked, _ := redact(s.buffered, len(s.buffered), s.covered, encodings)
	s.buffered, s.covered = nil, 0
	return masked
}

// redact returns text[:end] with one marker for each stretch of overlapping secrets. The first covered
// bytes have had their marker, and so have as many bytes after end as it returns.
func redact(text []byte, end, covered int, encodings [][]byte) (masked []byte, coveredAfter int) {
	type span struct{ start, end int }
	var spans []span
	for _, encoding := range encodings {
		for from := 0; ; from++ {
			i := bytes.Index(text[from:], encoding)
			if from += i; i < 0 || from >= end {
				break
			}
			spans = append(spans, span{from, from + len(encoding)})
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	for _, secret := range spans {
		if secret.start >= covered {
			masked = append(append(masked, text[covered:secret.start]...), marker...)
		}
		covered = max(covered, secret.end)
	}
	return append(masked, text[min(covered, end):end]...), max(covered-end, 0)
}

var (
	controlEscapes = []string{`\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`}
	doubleQuoted   = strings.NewReplacer(append([]string{`"`, `\"`}, controlEscapes...)...)
	singleQuoted   = strings.NewReplacer(append([]string{`'`, `\'`}, controlEscapes...)...)
)

// encodingsOf returns the ways in which programs print a secret without meaning to hide it:
// as it is, inside a quoted string, inside a URL, and line by line.
func encodingsOf(secret string) []string {
	if secret = strings.TrimSpace(secret); len(secret) < shortestSecret {
		return nil
	}
	quoted, _ := json.Marshal(secret)
	inQuery := url.QueryEscape(secret)
	encodings := []string{
		secret, string(quoted[1 : len(quoted)-1]), doubleQuoted.Replace(secret), singleQuoted.Replace(secret), asciiOnly(doubleQuoted.Replace(secret)),
		inQuery, strings.ReplaceAll(inQuery, "+", "%20"), url.User(secret).String(),
	}
	for line := range strings.Lines(secret) {
		if line = strings.TrimSpace(line); len(line) >= shortestPart {
			encodings = append(encodings, line)
		}
	}
	return encodings
}

// asciiOnly escapes as Python's json.dumps does.
func asciiOnly(text string) string {
	var escaped strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit >= ' ' && unit < utf8.RuneSelf {
			escaped.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.String()
}
