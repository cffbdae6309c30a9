package webhook

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"mime/multipart"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/pkg/diagnostic"
)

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
