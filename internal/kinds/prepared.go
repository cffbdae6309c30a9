package kinds

import "maps"

// The extras that hold a Prepared. No kind's own are named so.
const (
	argsExtra   = "_args"
	fieldsExtra = "_fields"
	skipExtra   = "_skip_preprocessor"
)

// Prepared is an event whose arguments were worked out when it came: a webhook, an HTTP request or a mail.
type Prepared struct {
	Args map[string]any
	// Fields and Extras make a preprocessor's event. Fields are the arguments if they are nil.
	Fields, Extras   map[string]any
	SkipPreprocessor bool
}

// Pack gives the extras of the event's record.
func (p Prepared) Pack() map[string]any {
	extras := map[string]any{argsExtra: p.Args, fieldsExtra: p.Fields, skipExtra: p.SkipPreprocessor}
	maps.Copy(extras, p.Extras)
	return extras
}

// Unpack is the inverse of Pack, for a record that has been stored.
func Unpack(extras map[string]any) Prepared {
	p := Prepared{Extras: maps.Clone(extras), SkipPreprocessor: extras[skipExtra] == true}
	p.Args, _ = extras[argsExtra].(map[string]any)
	if p.Fields, _ = extras[fieldsExtra].(map[string]any); p.Fields == nil {
		p.Fields = p.Args
	}
	maps.DeleteFunc(p.Extras, func(name string, _ any) bool { return name == argsExtra || name == fieldsExtra || name == skipExtra })
	return p
}
