// Package diagnostic holds the one type for errors and warnings that users read: a code, a place, a cause and a fix.
package diagnostic

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const fixLabel = "\n  fix: "

// Severity says whether a diagnostic stops anything.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// MarshalText writes Error for a stored failure that has no severity.
func (s Severity) MarshalText() ([]byte, error) { return []byte(cmp.Or(s, Error)), nil }

// Diagnostic is an error or a warning. Its With methods return copies, so one that is shared can be built on.
type Diagnostic struct {
	Code Code `json:"code,omitempty"`
	// File is relative to the workspace root. Line counts from 1, and is 0 if unknown.
	File     string   `json:"file"`
	Line     int      `json:"line"`
	Severity Severity `json:"severity"`
	// Message is the cause, without its place or fix.
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
	// Action is the command that Fix names, if it names one.
	Action Action `json:"action,omitzero"`
	// Script is the path of the script concerned, and Field the key of a trigger file, if any.
	Script string `json:"script,omitempty"`
	Field  string `json:"field,omitempty"`
	// Permanent says that no retry of the same deployment can succeed.
	Permanent bool `json:"permanent,omitempty"`

	cause error
}

// New returns an error with this code.
func (c Code) New(message string) *Diagnostic {
	return &Diagnostic{Code: c, Severity: Error, Message: message}
}

// Errorf returns an error with this code. As in fmt.Errorf, %w wraps a cause.
func (c Code) Errorf(format string, args ...any) *Diagnostic {
	return c.Wrap(fmt.Errorf(format, args...))
}

// Wrap gives err this code, and keeps its text and its fix.
func (c Code) Wrap(err error) *Diagnostic {
	d := From(err, c)
	d.Code, d.cause = c, err
	return d
}

// From returns a diagnostic that prints as err does but wraps nothing, as is needed to store or send it.
// It takes its code and its fix from the first diagnostic in err's chain. Without one, its code is fallback.
func From(err error, fallback Code) *Diagnostic {
	d := fallback.New(err.Error())
	inner, ok := errors.AsType[*Diagnostic](err)
	if !ok {
		return d
	}
	if inner.Error() == d.Message {
		return inner.WithCause(nil)
	}
	d.Code = inner.Code
	if message, ends := strings.CutSuffix(d.Message, fixLabel+inner.Fix); ends {
		d.Message, d.Fix, d.Action = message, inner.Fix, inner.Action
	}
	return d
}

// As returns the first diagnostic in err's chain that has one of the codes.
func As(err error, codes ...Code) (*Diagnostic, bool) {
	search := finder{codes: codes}
	errors.Is(err, &search)
	return search.found, search.found != nil
}

// finder is a target for errors.Is, which unlike errors.As can go on past a diagnostic with another code.
type finder struct {
	codes []Code
	found *Diagnostic
}

func (*finder) Error() string { return "a diagnostic with one of several codes" }

// Is matches a Code, or any diagnostic with the same code, so that a match survives the wire.
func (d *Diagnostic) Is(target error) bool {
	switch target := target.(type) {
	case Code:
		return d.Code == target
	case *Diagnostic:
		return d.Code != "" && d.Code == target.Code
	case *finder:
		if slices.Contains(target.codes, d.Code) {
			target.found = d
		}
		return target.found != nil
	}
	return false
}

func (d *Diagnostic) Unwrap() error { return d.cause }

func (d *Diagnostic) Error() string { return d.String() }

// String returns "file:line: cause", and the fix on a line of its own.
func (d Diagnostic) String() string {
	text := d.Message
	if !d.IsError() {
		text = "warning: " + text
	}
	switch {
	case d.File != "" && d.Line > 0:
		text = fmt.Sprintf("%s:%d: %s", d.File, d.Line, text)
	case d.File != "":
		text = d.File + ": " + text
	}
	return Text(text, d.Fix)
}

// Text puts a fix, if there is one, on a line under its cause.
func Text(cause, fix string) string {
	if fix == "" {
		return cause
	}
	return cause + fixLabel + fix
}

// OneLine moves the fix in a diagnostic's text up to the line of its cause.
func OneLine(text string) string { return strings.ReplaceAll(text, fixLabel, "; ") }

// IsError reports whether the diagnostic is more than a warning.
func (d Diagnostic) IsError() bool { return d.Severity != Warning }

// WithFix says what to do. The fix of a wrapped cause stays, as part of the message.
func (d Diagnostic) WithFix(fix string) *Diagnostic {
	d.Message, d.Fix, d.Action = Text(d.Message, d.Fix), fix, Action{}
	return &d
}

// WithFixf formats the fix. The first Action among args becomes the diagnostic's.
func (d Diagnostic) WithFixf(format string, args ...any) *Diagnostic {
	fixed := d.WithFix(fmt.Sprintf(format, args...))
	for _, arg := range args {
		if action, ok := arg.(Action); ok {
			fixed.Action = action
			break
		}
	}
	return fixed
}

// WithFile names the file.
func (d Diagnostic) WithFile(file string) *Diagnostic { d.File = file; return &d }

// WithLine names the line.
func (d Diagnostic) WithLine(line int) *Diagnostic { d.Line = line; return &d }

// WithField names the key of a trigger file.
func (d Diagnostic) WithField(field string) *Diagnostic { d.Field = field; return &d }

// WithCause replaces what the diagnostic wraps, and leaves its text alone.
func (d Diagnostic) WithCause(cause error) *Diagnostic { d.cause = cause; return &d }

// WithoutRetry marks the diagnostic as permanent.
func (d Diagnostic) WithoutRetry() *Diagnostic { d.Permanent = true; return &d }

// Compare orders diagnostics by where they are.
func Compare(a, b Diagnostic) int {
	return cmp.Or(
		cmp.Compare(a.File, b.File),
		cmp.Compare(a.Line, b.Line),
		cmp.Compare(a.Severity, b.Severity),
		cmp.Compare(a.Message, b.Message),
		cmp.Compare(a.Script, b.Script),
	)
}

// List is several diagnostics as one error.
type List []Diagnostic

func (l List) Error() string {
	lines := make([]string, len(l))
	for i, d := range l {
		lines[i] = d.String()
	}
	return strings.Join(lines, "\n")
}

// NewerFormatError refuses what a later version of Millrace has stored.
func NewerFormatError(found, known int) error {
	return NewerFormat.Errorf("it has format %d, and this version reads format %d", found, known).WithFix("upgrade Millrace")
}
