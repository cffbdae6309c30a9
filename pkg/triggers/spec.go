package triggers

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Problems collects the faults of a trigger file.
type Problems []error

// Add records a fault of one field.
func (p *Problems) Add(field, message, fix string) {
	*p = append(*p, diagnostic.TriggerError.New(message).WithField(field).WithFix(fix))
}

// Require records a fault if any of the field's values is empty, or it has none.
func (p *Problems) Require(field, example string, values ...string) {
	if len(values) == 0 || slices.Contains(values, "") {
		p.Add(field, field+" is missing or empty", fmt.Sprintf("write, for example, %s: %s", field, example))
	}
}

// OneOf records a fault unless the field has one of the values.
func (p *Problems) OneOf(field, value string, allowed ...string) {
	fix := "use " + strings.Join(allowed, " or ")
	if value == "" {
		p.Add(field, field+" is missing", fix)
	} else if !slices.Contains(allowed, value) {
		p.Add(field, fmt.Sprintf("%s cannot be %q", field, value), fix)
	}
}

// Err is nil, one fault, or several joined.
func (p Problems) Err() error {
	if len(p) == 1 {
		return p[0]
	}
	return errors.Join(p...)
}

// DecodeFile reads a trigger file, and ignores unknown keys.
func DecodeFile(file Spec, into any) error {
	err := json.Unmarshal(file, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		field, _, _ := strings.Cut(wrong.Field, ".")
		return diagnostic.TriggerError.New(wrong.Field + " has the wrong type").WithField(field).WithFix("make it " + inWords(wrong.Type))
	} else if err != nil {
		return diagnostic.TriggerError.New("the trigger file is not a map of keys to values").WithFix("write one `key: value` on each line")
	}
	return nil
}

// DecodeResource reads the resource that a field names. Its errors quote no value, since any may be a secret.
func DecodeResource(field string, resource Spec, into any) error {
	err := json.Unmarshal(resource, into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return BadResource(field, "its "+wrong.Field+" has the wrong type", "make it "+inWords(wrong.Type))
	} else if err != nil {
		return BadResource(field, "its value is not a map of keys to values", "put the connection's settings under `value:`")
	}
	return nil
}

// BadResource is a fault in the resource that a field names.
func BadResource(field, cause, fix string) error {
	return diagnostic.TriggerError.New("the resource in " + field + " cannot be used: " + cause).WithField(field).WithFix(fix)
}

func inWords(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "text, in quotes if need be"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list, such as [a, b]"
	case reflect.Struct, reflect.Map:
		return "a map of keys to values"
	case reflect.Uint16, reflect.Uint32:
		return fmt.Sprintf("a whole number from 0 to %d", uint64(1)<<t.Bits()-1)
	}
	return "a whole number"
}

// List is a list of strings, which may also be written as one string with commas.
type List []string

// UnmarshalJSON implements json.Unmarshaler.
func (l *List) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) != nil {
		return json.Unmarshal(data, (*[]string)(l))
	}
	*l = strings.Fields(strings.ReplaceAll(text, ",", " "))
	return nil
}
