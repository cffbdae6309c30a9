package webhook

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"
)

const (
	// BodyLimit bounds a body, apart from the files of a form.
	BodyLimit = 32 << 20
	partLimit = 1000
	formType  = "application/x-www-form-urlencoded"
)

var byteOrderMark = []byte("\xef\xbb\xbf")

// Errors that are the sender's fault.
var (
	ErrTooLarge  = fmt.Errorf("the body is over %d MiB\n  fix: send it as a file of a multipart form", BodyLimit>>20)
	ErrMalformed = errors.New("the request cannot be read")
)

// Files stores the files of a form.
type Files interface {
	// Save returns the S3Object that names the file.
	Save(name string, content io.Reader) (json.RawMessage, error)
	// Bind gives the argument for the files of one field.
	Bind(field string, objects []json.RawMessage) (name string, value any)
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
		c.Payload, err = readParts(multipart.NewReader(r.Body, parameters["boundary"]), files)
		c.IsJSON = true
		return c, err
	}
	if r.ContentLength > BodyLimit {
		return c, ErrTooLarge
	}
	if c.Payload, err = ReadBody(r.Body, BodyLimit); err != nil {
		return c, err
	}
	text := bytes.TrimSpace(bytes.TrimPrefix(c.Payload, byteOrderMark))
	// curl calls every body a form, and a browser's fetch calls it plain text.
	looksLikeJSON := bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("["))
	if looksLikeJSON || mediaType == "" || strings.HasSuffix(mediaType, "json") {
		c.IsJSON = json.Valid(text) && utf8.Valid(text)
	} else if mediaType == formType {
		c.Form = readForm(string(text))
	}
	return c, nil
}

// ReadBody reads at most limit bytes.
func ReadBody(body io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(body, int64(limit)+1))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	} else if len(data) > limit {
		return nil, ErrTooLarge
	}
	return data, nil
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
func readForm(text string) json.RawMessage {
	values, err := url.ParseQuery(text)
	if plain, _ := url.QueryUnescape(text); err != nil || !utf8.ValidString(plain) {
		return nil
	}
	encoded, _ := json.Marshal(fieldsOf(values)) // Text always encodes.
	return encoded
}

// fieldsOf gives a list for a field that is repeated.
func fieldsOf(values url.Values) map[string]any {
	fields := map[string]any{}
	for name, all := range values {
		if fields[name] = all; len(all) == 1 {
			fields[name] = all[0]
		}
	}
	return fields
}

func readParts(parts *multipart.Reader, files Files) ([]byte, error) {
	values, objects, room := url.Values{}, map[string][]json.RawMessage{}, BodyLimit
	for count := 0; ; count++ {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // A form that was cut short gives a wrapped one.
			break
		}
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
		} else if count == partLimit {
			return nil, fmt.Errorf("%w: the form has over %d parts", ErrMalformed, partLimit)
		}
		field := part.FormName()
		if part.FileName() != "" {
			object, err := files.Save(part.FileName(), part)
			if err != nil {
				return nil, err
			}
			objects[field] = append(objects[field], object)
			continue
		}
		value, err := ReadBody(part, room)
		if err != nil {
			return nil, err
		} else if !utf8.Valid(value) {
			return nil, fmt.Errorf("%w: the field %q is not UTF-8\n  fix: send it as a file", ErrMalformed, field)
		}
		room -= len(value)
		values.Add(field, string(value))
	}
	fields := fieldsOf(values)
	for field, all := range objects {
		name, value := files.Bind(field, all)
		if _, taken := fields[name]; taken {
			return nil, fmt.Errorf("%w: several parts would be the argument %q\n  fix: name each field after its parameter", ErrMalformed, name)
		}
		fields[name] = value
	}
	return json.Marshal(fields)
}
