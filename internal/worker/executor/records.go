package executor

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/protocol/email"
	"github.com/millrace/millrace/internal/protocol/webhook"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// yieldRecords reads a part with a broker's messages, mail or a webhook.
func (a *attempt) yieldRecords(kind string, part io.Reader, yield func(event, error) bool) bool {
	for record, err := range triggers.ReadRecords(part) {
		e := event{name: "a " + kind + " event", extras: record.Extras, position: record.Position(), record: &record}
		if name := record.String(); name != "" {
			e.name = name
		}
		if a.script.UsesTriggerEvents {
			e.row = rowOf(record)
		}
		switch {
		case err != nil:
		case a.Call != nil:
			err = setWebhookArgs(&e, record)
		case a.script.ReadsBatches():
		case kind == assets.OnEmail:
			err = a.setEmailArgs(&e, record)
		default:
			content, readable := record.Content()
			if a.setMessageArgs(&e, kind, content); !readable {
				e.damage = diagnostic.ScriptError.New(record.Decoded.Fault).WithFix("skip the run, which skips only this record").WithoutRetry()
			}
		}
		if !yield(e, err) || err != nil {
			return false
		}
	}
	return true
}

// setMessageArgs gives an event the arguments that Windmill passes for its kind.
func (a *attempt) setMessageArgs(e *event, kind string, payload []byte) {
	encoded := base64.StdEncoding.EncodeToString(payload)
	e.args, e.payload = map[string]any{"payload": encoded}, map[string]any{"payload": encoded}
	switch kinds.All[kind].Payload {
	case kinds.Base64OrText:
		if e.legacy = map[string]any{"msg": surrogateEscaped(payload)}; a.script.HasParam("msg") {
			a.setTextArg(e, payload, encoded)
		}
	case kinds.Text:
		e.payload = map[string]any{"msg": surrogateEscaped(payload)}
		a.setTextArg(e, payload, encoded)
	case kinds.ByteList:
		e.legacy = map[string]any{"payload": byteList(payload)}
		if written := strings.ToLower(a.typeOf("payload")); strings.HasPrefix(written, "list") || strings.Contains(written, "[]") || strings.HasPrefix(written, "array") {
			e.args = e.legacy
		}
	}
}

func (a *attempt) typeOf(param string) string {
	if i := slices.IndexFunc(a.script.Params, func(p deploy.Param) bool { return p.Name == param }); i >= 0 {
		return a.script.Params[i].Type
	}
	return ""
}

func (a *attempt) setTextArg(e *event, payload []byte, encoded string) {
	if !a.script.HasParam("payload") {
		delete(e.args, "payload")
	}
	switch language := a.script.Language; {
	case language == deploy.Python && a.typeOf("msg") == "bytes":
		e.args["msg"] = encoded
	case utf8.Valid(payload) || language == deploy.Python || language == deploy.TypeScript:
		e.args["msg"] = surrogateEscaped(payload)
	case a.script.HasParam("msg"):
		e.fault = diagnostic.ScriptError.New("the record is not UTF-8, so it cannot be passed as the text msg").
			WithFix("name the parameter payload, which is base64; or skip the run").WithoutRetry()
	}
}

// surrogateEscaped is a JSON string in which each byte that is not UTF-8 is a lone surrogate, as Python's surrogateescape has it.
type surrogateEscaped []byte

func (t surrogateEscaped) MarshalJSON() ([]byte, error) {
	if utf8.Valid(t) {
		return json.Marshal(string(t))
	}
	text := []byte{'"'}
	for len(t) > 0 {
		r, size := utf8.DecodeRune(t)
		switch {
		case r == utf8.RuneError && size == 1:
			text = fmt.Appendf(text, `\udc%02x`, t[0])
		case r < ' ' || r == '"' || r == '\\':
			text = fmt.Appendf(text, `\u%04x`, r)
		default:
			text = append(text, t[:size]...)
		}
		t = t[size:]
	}
	return append(text, '"'), nil
}

// byteList is a JSON array of numbers.
type byteList []byte

func (l byteList) MarshalJSON() ([]byte, error) {
	numbers := make([]uint16, len(l))
	for i, b := range l {
		numbers[i] = uint16(b)
	}
	return json.Marshal(numbers)
}

// recordRow has the columns of trigger_events. The runner fills in payload_bytes from a payload that is text.
type recordRow struct {
	Payload   *string           `json:"payload"`
	Bytes     []byte            `json:"payload_bytes"`
	Key       *string           `json:"key"`
	Headers   map[string]string `json:"headers"`
	Source    string            `json:"source"`
	Partition *int64            `json:"partition"`
	Offset    *int64            `json:"offset"`
	ID        *string           `json:"id"`
	Time      time.Time         `json:"time"`
	// Value is there only with a schema registry.
	Value json.RawMessage `json:"value,omitempty"`
	// Fault is no column. The runner raises it where a script reads the value, or a payload that is null.
	Fault string `json:"fault,omitempty"`
}

func rowOf(r triggers.Record) recordRow {
	row := recordRow{Bytes: r.Payload, Headers: r.Headers, Source: r.Source, Partition: r.Partition, Offset: r.Offset, Time: r.Time}
	if content, readable := r.Content(); readable && content != nil && utf8.Valid(content) {
		if row.Payload = new(string(content)); bytes.Equal(content, r.Payload) {
			row.Bytes = nil
		}
	}
	switch d := r.Decoded; {
	case d == nil || d.Type == nil:
	case d.JSON == nil || d.Fault != "":
		row.Value, row.Fault = json.RawMessage("null"), d.Fault
	case d.Value != nil:
		row.Value = d.Value
	default:
		row.Value = d.JSON
	}
	if r.Key != nil {
		row.Key = new(keyText(r.Key))
	}
	if r.ID != "" {
		row.ID = &r.ID
	}
	if row.Headers == nil {
		row.Headers = map[string]string{}
	}
	return row
}

// keyText writes a key that is not UTF-8 as DuckDB writes a blob.
func keyText(key []byte) string {
	if utf8.Valid(key) {
		return string(key)
	}
	var text []byte
	for _, b := range key {
		if b < ' ' || b > '~' || strings.IndexByte(`\'"`, b) >= 0 {
			text = fmt.Appendf(text, `\x%02X`, b)
		} else {
			text = append(text, b)
		}
	}
	return string(text)
}

// changeEvent gives a CDC change the arguments that Windmill passes, and its row of trigger_events.
func changeEvent(adapter cdc.Adapter, c cdc.Change) event {
	args := map[string]any{"transaction_type": c.Op, "schema_name": c.Schema, "table_name": c.Table, "row": c.Row, "old_row": c.Old}
	row := map[string]any{
		"_op": c.Op, "_lsn": c.LSN, "_committed_at": c.CommittedAt.Format(time.RFC3339Nano), "_ordinal": c.Ordinal,
		"_unchanged": c.Unchanged, "_table": c.Schema + "." + c.Table,
	}
	maps.Copy(row, c.Row)
	return event{
		name: fmt.Sprintf("%s.%s %s, change %d of the commit at %s", c.Schema, c.Table, c.Op, c.Ordinal, adapter.FormatLSN(c.LSN)),
		args: args, payload: args, extras: map[string]any{}, row: row, position: c.Position(),
	}
}

// setWebhookArgs gives an event the arguments of a webhook or an HTTP trigger.
func setWebhookArgs(e *event, record triggers.Record) error {
	call, err := webhook.CallOf(record)
	if err != nil {
		return err
	}
	args, raw := call.Args()
	e.args, e.payload = map[string]any{}, map[string]any{"body": call.Body(), "raw_string": nil}
	for name, value := range args {
		e.args[name] = value
	}
	if raw {
		e.args["raw_string"], e.payload["raw_string"] = surrogateEscaped(call.Payload), surrogateEscaped(call.Payload)
	}
	e.legacy, e.extras, e.skipPreprocessor = e.args, call.Details(), call.SkipPreprocessor
	return nil
}

func (a *attempt) setEmailArgs(e *event, record triggers.Record) (err error) {
	e.args, err = email.Args(record)
	e.payload, e.extras = e.args, map[string]any{"trigger_path": strings.TrimSuffix(a.TriggerFile(), "."+assets.OnEmail)}
	return err
}
