package intake

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
)

// dialect is how a file marks its rows and fields. A quote of 0 means that it has none.
type dialect struct {
	delimiter, quote, escape byte
	// framing is new_line for read_csv, and format for read_json.
	framing string
}

var (
	standardCSV = dialect{',', '"', '"', `\n`}
	// delimiterHint is the first line by which a file tells Excel its delimiter.
	delimiterHint = regexp.MustCompile(`^"?sep=(.)"?([\r\n]|$)`)

	unclosedQuote = problem{"a quote is never closed", `put the whole value in quotes and double each quote within it, or pass read_csv the file's quote and escape, as in escape = '\'`}
	strayQuote    = problem{"a quoted value has more text after its closing quote", unclosedQuote.fix}
)

func (r *reading) planCSV(ctx context.Context) (string, error) {
	// With these, the script has described the file itself, or wants DuckDB's own guesses or its account of the faults.
	o := r.call.options
	if o.is("auto_detect", false) || o.text("comment") != "" || o.is("store_rejects", true) || o.has("rejects_table", "rejects_scan", "auto_type_candidates") {
		return "", errLeftAlone
	}
	return r.planTables(ctx, func(t *table) error {
		t.read = func(ctx context.Context, visit func(*record) error) error {
			return r.withContent(t.File, func(c *content) error { return t.readCSV(ctx, c, visit) })
		}
		return nil
	})
}

// readCSV visits each row. The first call finds the dialect.
func (t *table) readCSV(ctx context.Context, c *content, visit func(*record) error) (err error) {
	if t.dialect.delimiter == 0 {
		t.unwrap(c.wrapping)
		if t.dialect, err = findDialect(c, t.options); err != nil {
			return err
		}
		if t.dialect.escape == '\\' && !t.options.has("escape") {
			t.note("a backslash before a quote or a backslash was read as an escape")
		}
	}
	rows, longest := rowReader{dialect: t.dialect}, max(longestRecord, int(t.options.number("max_line_size", 0)))
	err = feed(ctx, c, func(text string, atEOF bool) (taken int, err error) {
		// One look at all the bytes usually spares one at each row.
		for suspect := c.check(text).reason != ""; err == nil && rows.next(text[taken:], atEOF, len(text)-taken > longest); taken += rows.size {
			if suspect {
				rows.fault = cmp.Or(c.check(rows.raw), rows.fault)
			}
			err = visit(&rows.record)
		}
		if err == nil && len(text)-taken > longest {
			err = problem{"is too long", "pass a larger max_line_size to read_csv"}.at(t.File, rows.lines+1)
		}
		return taken, err
	})
	t.untidy, t.dialect.framing = t.untidy || rows.untidy || rows.ending == "\r", cmp.Or(map[string]string{"\r\n": `\r\n`}[rows.ending], `\n`)
	return err
}

// sample gives a file's first rows in a dialect, and whether some quote does not fit that.
func (d dialect) sample(c *content) (rows []row, misquoted bool) {
	r := rowReader{dialect: d}
	for text := c.head; len(rows) < layoutRows && r.next(text, c.isSmall, false); text = text[r.size:] {
		rows, misquoted = append(rows, r.texts()), misquoted || r.fault.reason != ""
	}
	if rows == nil { // The first row is longer than the head.
		rows = []row{(&record{Cells: r.Cells}).texts()}
	}
	return rows, misquoted
}

func findDialect(c *content, o options) (dialect, error) {
	d := standardCSV
	for name, mark := range map[string]*byte{"delim": &d.delimiter, "quote": &d.quote, "escape": &d.escape} {
		if given := strings.Replace(o.text(name), `\t`, "\t", 1); len(given) > 1 || given == "" && name == "delim" && o.has(name) {
			return d, errLeftAlone
		} else if o.has(name) {
			*mark = (given + "\x00")[0]
		}
	}
	if !o.has("escape") || d.escape == 0 {
		d.escape = d.quote
	}
	if hint := delimiterHint.FindStringSubmatch(c.head); hint != nil && len(hint[1]) == 1 && !o.has("delim") {
		d.delimiter = hint[1][0]
	} else if !o.has("delim") {
		d.delimiter = findDelimiter(c, d)
	}
	rows, misquoted := d.sample(c)
	others := []dialect{{d.delimiter, '"', '\\', ""}, {d.delimiter, 0, 0, ""}}
	// An apostrophe is far more often text, so it counts as a quote only where the first row has it too.
	if slices.ContainsFunc(rows[0], func(text string) bool { return len(text) > 1 && text[0] == '\'' && text[len(text)-1] == '\'' }) {
		others[0], misquoted = dialect{d.delimiter, '\'', '\'', ""}, true
	}
	for _, other := range others {
		if misquoted && !o.has("quote", "escape") && (other.quote != 0 || d.delimiter == '\t') {
			rows, misfits := other.sample(c)
			if _, count, total := commonWidth(rows); !misfits && (count == total || count == 0) {
				return other, nil
			}
		}
	}
	return d, nil
}

func findDelimiter(c *content, d dialect) byte {
	best, bestCount, bestWidth := standardCSV.delimiter, 0, 0
	// They are in the order in which they win a tie. A comma is the likeliest to be part of a value.
	for _, d.delimiter = range []byte("\t;|,") {
		rows, _ := d.sample(c)
		width, count, total := commonWidth(rows)
		if first := slices.IndexFunc(rows, hasValues); first >= 0 && len(rows[first]) > 1 {
			count++
		} else if count < 2 || count*3 < total {
			continue // It is part of some values.
		}
		if count > bestCount || count == bestCount && width > bestWidth {
			best, bestCount, bestWidth = d.delimiter, count, width
		}
	}
	return best
}
