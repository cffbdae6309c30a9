package webhook

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/protocol/jsonsize"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// BodyLimit bounds a body, apart from the files of a form.
	BodyLimit = 32 << 20
	// fieldsLimit bounds a form's fields once they are JSON.
	fieldsLimit = 40 << 20
	formType    = "application/x-www-form-urlencoded"
)

var byteOrderMark = []byte("\xef\xbb\xbf")

// Errors that are the sender's fault.
var (
	ErrTooLarge  = diagnostic.BodyTooLarge.Errorf("the body is over %d MiB", BodyLimit>>20).WithFix("send it as a file of a multipart form")
	ErrMalformed = diagnostic.MalformedBody.New("the request cannot be read")
)

// Files stores the files of a form.
type Files interface {
	// Save returns the S3Object that names the file.
	Save(name string, content io.Reader) (json.RawMessage, error)
	// Bind gives the argument for the files of one field.
	Bind(field string, objects []json.RawMessage) (name string, value any)
	// Spool gives a place that all of a body but its files is written to, and then read from, which bounds the memory that bodies take.
	Spool() io.ReadWriter
}

// Read takes in a request. Without files, a form is kept as the bytes that it is.
func Read(r *http.Request, files Files) (c Call, err error) {
	query := r.URL.Query()
	c = Call{Headers: map[string]string{}, Query: map[string]string{}, Included: map[string]string{}}
	for name, values := range r.Header {
		c.Headers[strings.ToLower(name)] = strings.Join(values, ", ")
	}
	for name := range query {
		c.Query[name] = query.Get(name)
	}
	c.Wrap, c.Raw = query.Get("wrap_body") == "true", query.Get("raw") == "true"
	for name := range strings.SplitSeq(query.Get("include_header"), ",") {
		if name = strings.ToLower(strings.TrimSpace(name)); c.Headers[name] != "" {
			c.Included[strings.ReplaceAll(name, "-", "_")] = c.Headers[name]
		}
	}
	for name := range strings.SplitSeq(query.Get("include_query"), ",") {
		if name = strings.TrimSpace(name); query.Has(name) {
			c.Included[name] = query.Get(name)
		}
	}
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if mediaType == "multipart/form-data" && files != nil {
		c.Payload, err = readParts(r.Body, parameters["boundary"], files)
		c.IsJSON = true
		return c, err
	}
	if r.ContentLength > BodyLimit {
		return c, ErrTooLarge
	}
	var spool io.ReadWriter = new(bytes.Buffer)
	if files != nil {
		spool = files.Spool()
	}
	size, err := receive(spool, r.Body, BodyLimit)
	if err == nil {
		c.Payload, err = readBack(spool, size)
	}
	if err != nil {
		return c, err
	}
	text := bytes.TrimSpace(bytes.TrimPrefix(c.Payload, byteOrderMark))
	// curl calls every body a form, and a browser's fetch calls it plain text.
	looksLikeJSON := bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("["))
	if looksLikeJSON || mediaType == "" || strings.HasSuffix(mediaType, "json") {
		c.IsJSON = json.Valid(text) && utf8.Valid(text)
	} else if mediaType == formType {
		c.Form, err = readForm(string(text))
	}
	return c, err
}

// ReadBody reads at most limit bytes.
func ReadBody(body io.Reader, limit int) ([]byte, error) {
	var data bytes.Buffer
	_, err := receive(&data, body, int64(limit))
	return data.Bytes(), err
}

// receive copies at most limit bytes.
func receive(spool io.Writer, body io.Reader, limit int64) (int64, error) {
	size, err := io.Copy(spool, io.LimitReader(body, limit+1))
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrMalformed, err)
	} else if size > limit {
		return 0, ErrTooLarge
	}
	return size, nil
}

func readBack(spool io.Reader, size int64) ([]byte, error) {
	// A spool may wait in its first Read, so the memory is taken only after one.
	if _, err := spool.Read(nil); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	data := make([]byte, size)
	_, err := io.ReadFull(spool, data)
	return data, err
}

// TakePayloadParameter makes the body of a GET request from its parameter payload.
func (c *Call) TakePayloadParameter() (err error) {
	encoded := strings.NewReplacer("+", "-", " ", "-", "/", "_", "=", "").Replace(c.Query["payload"])
	if delete(c.Query, "payload"); encoded == "" {
		return nil
	}
	if c.Payload, err = base64.RawURLEncoding.DecodeString(encoded); err != nil || !json.Valid(c.Payload) || !utf8.Valid(c.Payload) {
		return fmt.Errorf("%w: payload is not JSON in base64", ErrMalformed)
	}
	c.IsJSON = true
	return nil
}

// readForm returns nil unless every name and value can be kept exactly.
func readForm(text string) (json.RawMessage, error) {
	values, err := url.ParseQuery(text)
	if plain, _ := url.QueryUnescape(text); err != nil || !utf8.ValidString(plain) {
		return nil, nil
	}
	fields, err := fieldsOf(values)
	if err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

// fieldsOf gives a list for a field that is repeated.
func fieldsOf(values url.Values) (map[string]any, error) {
	fields, size := map[string]any{}, 0
	for name, all := range values {
		for _, text := range append([]string{name}, all...) {
			if size += jsonsize.Of(text); size > fieldsLimit {
				return nil, diagnostic.BodyTooLarge.Errorf("the form's fields are over %d MiB as JSON", fieldsLimit>>20).
					WithFix("send the large one as a file of a multipart form")
			}
		}
		if fields[name] = all; len(all) == 1 {
			fields[name] = all[0]
		}
	}
	return fields, nil
}

const (
	partLimit = 1000
	// partHeaderLimit bounds the headers of one part, and the names of all, which are in memory while the form arrives.
	partHeaderLimit = 256 << 10
)

var errLongHeaders = fmt.Errorf("%w: the headers or the names of the form's parts are over %d KiB", ErrMalformed, partHeaderLimit>>10)

// textPart is a field that waits in the spool.
type textPart struct {
	name string
	size int64
}

// readParts stores a form's files, and gives its fields as JSON.
func readParts(body io.Reader, boundary string, files Files) ([]byte, error) {
	spool := files.Spool()
	texts, objects, err := receiveParts(body, boundary, files, spool)
	if err != nil {
		return nil, err
	}
	values := url.Values{}
	for _, text := range texts {
		value, err := readBack(spool, text.size)
		if err != nil {
			return nil, err
		} else if !utf8.Valid(value) {
			return nil, diagnostic.MalformedBody.Errorf("%w: the field %q is not UTF-8", ErrMalformed, text.name).WithFix("send it as a file")
		}
		values.Add(text.name, string(value))
	}
	fields, err := fieldsOf(values)
	if err != nil {
		return nil, err
	}
	for field, all := range objects {
		name, value := files.Bind(field, all)
		if _, taken := fields[name]; taken {
			return nil, diagnostic.MalformedBody.Errorf("%w: several parts would be the argument %q", ErrMalformed, name).WithFix("name each field after its parameter")
		}
		fields[name] = value
	}
	return json.Marshal(fields)
}

func receiveParts(body io.Reader, boundary string, files Files, spool io.Writer) (texts []textPart, objects map[string][]json.RawMessage, err error) {
	limited := &io.LimitedReader{R: body}
	parts, objects, room, names := multipart.NewReader(limited, boundary), map[string][]json.RawMessage{}, int64(BodyLimit), 0
	for count := 0; ; count++ {
		limited.N = partHeaderLimit
		part, err := parts.NextPart()
		switch {
		case limited.N == 0:
			return nil, nil, errLongHeaders
		case err == io.EOF: //nolint:errorlint // A form that was cut short gives a wrapped one.
			return texts, objects, nil
		case err != nil:
			return nil, nil, fmt.Errorf("%w: %w", ErrMalformed, err)
		case count == partLimit:
			return nil, nil, fmt.Errorf("%w: the form has over %d parts", ErrMalformed, partLimit)
		}
		limited.N = math.MaxInt64
		field, file := part.FormName(), part.FileName()
		if names += len(field) + len(file); names > partHeaderLimit {
			return nil, nil, errLongHeaders
		}
		// A name is part of its header's text, which it would keep in memory.
		if field = strings.Clone(field); file != "" {
			object, err := files.Save(file, part)
			if err != nil {
				return nil, nil, err
			}
			objects[field] = append(objects[field], object)
			continue
		}
		size, err := receive(spool, part, room)
		if err != nil {
			return nil, nil, err
		}
		texts, room = append(texts, textPart{field, size}), room-size
	}
}
