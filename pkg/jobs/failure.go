package jobs

import "fmt"

// Failure says why an attempt failed, in terms of the author's own files.
type Failure struct {
	// Message is the cause, without its place or fix.
	Message string `json:"message"`
	// File is relative to the workspace root. Line counts from 1; 0 means unknown.
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// Record names the message of a trigger that the script failed on, where that is known.
	Record string `json:"record,omitempty"`
	// Fix says what to do about it, where that is known.
	Fix string `json:"fix,omitempty"`
	// Stack is the script's own traceback.
	Stack string `json:"stack,omitempty"`
	// LogTail holds the last lines that the attempt printed.
	LogTail []string `json:"log_tail,omitempty"`
	// Permanent marks a failure that no retry of the same deployment can mend.
	Permanent bool `json:"permanent,omitempty"`
	// Outage says that a store was away meanwhile. The worker then reports the attempt as lost, and not as failed.
	Outage bool `json:"-"`
}

// Error gives "file:line: cause", and the fix on a line of its own.
func (f *Failure) Error() string {
	text := f.Message
	switch {
	case f.File != "" && f.Line > 0:
		text = fmt.Sprintf("%s:%d: %s", f.File, f.Line, text)
	case f.File != "":
		text = f.File + ": " + text
	}
	if f.Record != "" {
		text += "\n  record: " + f.Record
	}
	if f.Fix != "" {
		text += "\n  fix: " + f.Fix
	}
	return text
}

// Rows counts what a managed write changed.
type Rows struct {
	Inserted int64 `json:"inserted"`
	Updated  int64 `json:"updated"`
	Deleted  int64 `json:"deleted"`
}
