package intake

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// isUnnamedAndEmpty is true of a column with neither a name nor a value, which a delimiter at the edge of each row makes.
func (t *table) isUnnamedAndEmpty(c *tableColumn) bool {
	return c.header == "" && c.count == 0 && (t.hasHeader || t.columnName != nil) && !t.options.has("columns", "names")
}

// names gives the columns the names that DuckDB would, and none to those that are left out.
func (t *table) names() []string {
	given, names, taken := t.options.texts("names"), make([]string, len(t.columns)), map[string]int{}
	declared, _ := t.options["columns"].(structure)
	kept, n := len(slices.DeleteFunc(slices.Clone(t.columns), t.isUnnamedAndEmpty)), 0
	for i, c := range t.columns {
		name := c.header
		switch {
		case t.isUnnamedAndEmpty(c):
			continue
		case i < len(declared):
			name = declared[i].name
		case i < len(given):
			name = given[i]
		case name == "" && t.columnName != nil && t.hasHeader:
			name = fmt.Sprint("C", n)
		case name == "" && t.columnName != nil:
			name = t.columnName(i)
		case name == "":
			name = fmt.Sprintf("column%0*d", len(strconv.Itoa(kept-1)), n)
		}
		for key := strings.ToLower(name); taken[key] > 0; key = strings.ToLower(name) {
			name = fmt.Sprint(name, "_", taken[key])
			taken[key]++
		}
		names[i], taken[strings.ToLower(name)], n = name, 1, n+1
	}
	return names
}

// nameOutputs matches the files' columns by name.
func (r *reading) nameOutputs(ctx context.Context, tables []*table) (outputs []*output, err error) {
	byName := map[string]*output{}
	for i, t := range tables {
		declared, _ := r.options["columns"].(structure)
		if declared != nil && len(declared) != len(t.columns) || len(r.options.texts("names")) > len(t.columns) {
			return nil, errLeftAlone
		}
		for at, name := range t.names() {
			if name == "" {
				continue
			}
			o := byName[strings.ToLower(name)]
			if o == nil {
				o = &output{conversion{Column: &Column{Name: name}}, slices.Repeat([]int{-1}, len(tables))}
				outputs, byName[strings.ToLower(name)] = append(outputs, o), o
			}
			o.at[i] = at
		}
	}
	for _, o := range outputs {
		if i := slices.Index(o.at, -1); i >= 0 && (r.options.isOff("union_by_name") || !tables[0].hasHeader) && !r.options.isOn("union_by_name") {
			return nil, tables[i].file.failure("pass union_by_name = true to "+r.call.function, "lacks the column %q, which other files have", o.Name)
		} else if i >= 0 && !r.options.has("union_by_name") {
			r.note(tables[i].file, "the column %q is not in this file, and is NULL in its rows", o.Name)
		}
	}
	if r.options.isOn("normalize_names") && !r.options.has("columns", "names") {
		return outputs, r.normalizeNames(ctx, outputs)
	}
	return outputs, nil
}

func headerOf(outputs []*output) []byte {
	names := make(row, len(outputs))
	for i, o := range outputs {
		names[i] = []byte(o.Name)
	}
	return append(appendRow(nil, names), '\n')
}

// normalizeNames has DuckDB read the header alone.
func (r *reading) normalizeNames(ctx context.Context, outputs []*output) error {
	path, err := r.placeFor(File{})
	if err == nil {
		err = os.WriteFile(path, headerOf(outputs), 0o600)
	}
	if err != nil {
		return err
	}
	o := standard.options()
	o["normalize_names"], o["header"] = true, true
	columns, err := r.Describe(ctx, callSQL(readCSV, []File{{Path: path}}, o))
	for i, column := range columns[:min(len(columns), len(outputs))] {
		outputs[i].Name = column.Name
	}
	return err
}
