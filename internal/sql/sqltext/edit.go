package sqltext

import (
	"slices"
	"strings"
)

// QuoteString returns s as a string literal.
func QuoteString(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

// QuoteName returns the parts as one dotted name, each in double quotes.
func QuoteName(parts ...string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = `"` + strings.ReplaceAll(part, `"`, `""`) + `"`
	}
	return strings.Join(quoted, ".")
}

var literalMarks = strings.NewReplacer("[", "[[]", "*", "[*]", "?", "[?]")

// LiteralPath keeps DuckDB from taking a file's name for a glob, in which a bucket also has the backslash.
func LiteralPath(path string) string {
	if path = literalMarks.Replace(path); strings.HasPrefix(path, "s3://") {
		return strings.ReplaceAll(path, `\`, `[\]`)
	}
	return path
}

// Edit replaces the bytes from Start up to End with Text.
type Edit struct {
	Start, End int
	Text       string
}

// Covers reports whether one of the edits replaces the byte at offset.
func Covers(edits []Edit, offset int) bool {
	return slices.ContainsFunc(edits, func(e Edit) bool { return e.Start <= offset && offset < e.End })
}

// Replace returns the edit that puts text in the place of the tokens.
func (ts Tokens) Replace(text string) Edit { return Edit{ts[0].Offset, ts[len(ts)-1].End(), text} }

// Apply returns src with the edits made. They may come in any order, and must not overlap.
// Line breaks that an edit removes are put back after it, so a database's errors still name the author's lines.
func Apply(src string, edits []Edit) string { return apply(src, 0, edits) }

// Apply is like the function of that name for the statement's text. The edits hold source offsets, as tokens do.
func (s Statement) Apply(edits []Edit) string { return apply(s.Text, s.Offset, edits) }

func apply(text string, base int, edits []Edit) string {
	edits = slices.Clone(edits)
	slices.SortStableFunc(edits, func(a, b Edit) int { return a.Start - b.Start })
	var out strings.Builder
	done := 0
	for _, edit := range edits {
		start, end := edit.Start-base, edit.End-base
		removed := strings.Count(text[start:end], "\n") - strings.Count(edit.Text, "\n")
		out.WriteString(text[done:start])
		out.WriteString(edit.Text)
		out.WriteString(strings.Repeat("\n", max(removed, 0)))
		done = end
	}
	out.WriteString(text[done:])
	return out.String()
}
