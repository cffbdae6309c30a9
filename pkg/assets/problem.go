package assets

import (
	"cmp"
	"fmt"
	"strings"
)

// Severity says whether a problem stops anything.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Problem is a fault in a file, told so that its author can mend it.
type Problem struct {
	File string `json:"file"`
	// Line counts from 1, and is 0 for a fault of the whole file.
	Line     int      `json:"line"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix,omitempty"`
	// Script is the path of the script that the problem concerns, if any.
	Script string `json:"script,omitempty"`
}

// IsError reports whether the problem is more than a warning.
func (p Problem) IsError() bool { return p.Severity != Warning }

// String returns "file:line: cause", and the fix on a line of its own.
func (p Problem) String() string {
	var out strings.Builder
	switch {
	case p.File != "" && p.Line > 0:
		fmt.Fprintf(&out, "%s:%d: ", p.File, p.Line)
	case p.File != "":
		out.WriteString(p.File + ": ")
	}
	if !p.IsError() {
		out.WriteString("warning: ")
	}
	out.WriteString(p.Message)
	if p.Fix != "" {
		out.WriteString("\n  fix: " + p.Fix)
	}
	return out.String()
}

// CompareProblems orders problems by where they are.
func CompareProblems(a, b Problem) int {
	return cmp.Or(
		cmp.Compare(a.File, b.File),
		cmp.Compare(a.Line, b.Line),
		cmp.Compare(a.Severity, b.Severity),
		cmp.Compare(a.Message, b.Message),
		cmp.Compare(a.Script, b.Script),
	)
}
