// Package webhook turns HTTP requests into records, and reads HTTP trigger files.
package webhook

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/millrace/millrace/pkg/triggers"
)

// callExtra holds a stored call, as text, so that the keys of its body keep their order.
const callExtra = "call"

// Call is a request, as it is stored.
type Call struct {
	// Payload is the body as it came. That of a multipart form is its fields, as JSON.
	Payload []byte `json:"-"`
	// Headers have their names in lower case, and hold no credential of the route.
	Headers map[string]string `json:"-"`
	// Form holds the fields of a URL-encoded body. IsJSON is set for a body that is JSON.
	Form   json.RawMessage   `json:"form,omitempty"`
	IsJSON bool              `json:"is_json,omitempty"`
	Query  map[string]string `json:"query,omitempty"`
	// Included are the headers and query parameters that were asked for as arguments.
	Included         map[string]string `json:"included,omitempty"`
	Wrap             bool              `json:"wrap,omitempty"`
	Raw              bool              `json:"raw,omitempty"`
	SkipPreprocessor bool              `json:"skip_preprocessor,omitempty"`
	// Match is set for the request of an HTTP trigger.
	Match *Match `json:"match,omitempty"`
}

// Match says how a request fits a trigger's route.
type Match struct {
	Route  string            `json:"route"`
	Path   string            `json:"path"`
	Method string            `json:"method"`
	Params map[string]string `json:"params"`
}

// Record gives the call the form in which it is stored. The two share their payload.
func (c Call) Record(source, id string, at time.Time) (triggers.Record, error) {
	details, err := json.Marshal(c)
	if c.Payload == nil {
		c.Payload = []byte{} // A record's nil means a tombstone.
	}
	return triggers.Record{
		Payload: c.Payload, Headers: c.Headers, Source: source, ID: id, Time: at, Extras: map[string]any{callExtra: string(details)},
	}, err
}

// CallOf is the inverse of Record.
func CallOf(record triggers.Record) (Call, error) {
	c := Call{Payload: record.Payload, Headers: record.Headers}
	details, isCall := record.Extras[callExtra].(string)
	if !isCall {
		return c, errors.New("the record holds no request")
	}
	if err := json.Unmarshal([]byte(details), &c); err != nil {
		return c, fmt.Errorf("read a stored request: %w", err)
	}
	return c, nil
}

// Body is the body as JSON. It is nil if the body is neither JSON nor a form.
func (c Call) Body() json.RawMessage {
	switch {
	case c.IsJSON:
		return bytes.TrimSpace(bytes.TrimPrefix(c.Payload, byteOrderMark))
	case len(c.Payload) == 0:
		return json.RawMessage("{}")
	}
	return c.Form
}

// Args are the arguments of main. If raw is set, the payload as text is one more, named raw_string.
func (c Call) Args() (args map[string]json.RawMessage, raw bool) {
	args = map[string]json.RawMessage{}
	body := c.Body()
	if body != nil && (c.Wrap || body[0] != '{' || json.Unmarshal(body, &args) != nil) {
		args["body"] = body
	}
	for name, value := range c.Included {
		args[name], _ = json.Marshal(value) // Text always encodes.
	}
	return args, c.Raw || body == nil
}

// Details are the fields of a preprocessor's event, other than the body.
func (c Call) Details() map[string]any {
	orEmpty := func(m map[string]string) map[string]string {
		all := map[string]string{}
		maps.Copy(all, m)
		return all
	}
	details := map[string]any{"query": orEmpty(c.Query), "headers": orEmpty(c.Headers)}
	if m := c.Match; m != nil {
		maps.Copy(details, map[string]any{"route": m.Route, "path": m.Path, "method": m.Method, "params": orEmpty(m.Params)})
	}
	return details
}
