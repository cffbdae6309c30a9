package intake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// names gives the columns the names that DuckDB would. One with neither a name nor a value, which a delimiter at the edge of each row makes, gets none.
func (t *table) names() row {
	given, _ := t.options.members("columns")
	given = append(given, t.options.texts("names")...)
	isLeftOut := func(c tableColumn) bool {
		return c.header == "" && c.profile == nil && (t.hasHeader || t.isSheet()) && given == nil
	}
	names, kept, taken := make(row, len(t.columns)), len(slices.DeleteFunc(slices.Clone(t.columns), isLeftOut)), map[string]int{}
	for i, c := range t.columns {
		name := c.header
		switch {
		case isLeftOut(c):
			continue
		case i < len(given):
			name = given[i]
		case name == "" && t.isSheet() && t.hasHeader:
			name = fmt.Sprint("C", len(taken))
		case name == "" && t.isSheet():
			name = t.letters[i]
		case name == "":
			name = fmt.Sprintf("column%0*d", len(strconv.Itoa(kept-1)), len(taken))
		}
		for key := strings.ToLower(name); taken[key] > 0; key = strings.ToLower(name) {
			name = fmt.Sprint(name, "_", taken[key])
			taken[key]++
		}
		names[i], taken[strings.ToLower(name)] = name, 1
	}
	if !t.isSheet() && kept < max(t.width, len(t.columns)) {
		t.note("left out the columns that have neither a name nor a value")
	}
	return names
}

// markMessages takes for empty a file such as "No data today", which has no rows and shares no column with the files that have some.
func markMessages(tables []*table) {
	names := map[string]bool{}
	for _, t := range tables {
		for i := 0; i < len(t.columns) && t.rows > 0; i++ {
			names[strings.ToLower(t.columns[i].header)] = true
		}
	}
	for _, t := range tables {
		if t.rows == 0 && len(names) > 0 && !slices.ContainsFunc(t.columns, func(c tableColumn) bool { return names[strings.ToLower(c.header)] }) {
			t.rows = -1
		}
	}
}

// nameOutputs matches the files' columns by name.
func (r *reading) nameOutputs(ctx context.Context, tables []*table) (outputs []*output, err error) {
	byName := map[string]*output{}
	declared, _ := r.options.members("columns")
	for i, t := range tables {
		if declared != nil && len(declared) != len(t.columns) || len(r.options.texts("names")) > len(t.columns) || t.faults > 0 && r.options.is("strict_mode", false) {
			return nil, errLeftAlone
		} else if t.hasHeader != tables[0].hasHeader {
			return nil, t.failure("pass header = true or header = false to "+r.call.function, "and %s do not both seem to have a header", tables[0].Name)
		}
		for at, name := range t.names() {
			key := strings.ToLower(name)
			if byName[key] == nil && name != "" {
				byName[key] = &output{conversion: conversion{Column: &Column{Name: name}, lenient: r.Known == nil}, at: slices.Repeat([]int{-1}, len(tables))}
				outputs = append(outputs, byName[key])
			}
			if name != "" {
				byName[key].at[i] = at
			}
		}
	}
	for _, o := range outputs {
		if i := slices.Index(o.at, -1); i >= 0 && (r.options.is("union_by_name", false) || !tables[0].hasHeader) && !r.options.is("union_by_name", true) {
			return nil, tables[i].failure("pass union_by_name = true to "+r.call.function, "lacks the column %q, which other files have", o.Name)
		} else if i >= 0 && !r.options.has("union_by_name") {
			tables[i].note("the column %q is not in this file, and is NULL in its rows", o.Name)
		}
	}
	if r.options.is("normalize_names", true) && !r.options.has("columns", "names") {
		err = r.normalizeNames(ctx, outputs)
	}
	return outputs, err
}

func headerOf(outputs []*output) []byte {
	names := make([]cell, len(outputs))
	for i, o := range outputs {
		names[i].Text = o.Name
	}
	return appendRow(nil, names)
}

// normalizeNames has DuckDB read the header alone.
func (r *reading) normalizeNames(ctx context.Context, outputs []*output) error {
	out, err := r.create(File{})
	if err != nil {
		return err
	}
	_, writeErr := out.Write(headerOf(outputs))
	columns, err := r.Describe(ctx, callSQL(readCSV, []string{out.Name()}, options{"normalize_names": true, "header": true, "delim": ",", "quote": `"`}))
	for i, column := range columns[:min(len(columns), len(outputs))] {
		outputs[i].Name = column.Name
	}
	return errors.Join(writeErr, out.Close(), err)
}

// declaredTypes gives the types that the call names, by the index of the column.
func (r *reading) declaredTypes(outputs []*output) (map[int]string, error) {
	types := map[int]string{}
	for i := 0; i < len(outputs) && r.options.is("all_varchar", true); i++ {
		types[i] = "VARCHAR"
	}
	for _, option := range []string{"types", "columns"} {
		for i, text := range r.options.texts(option) {
			types[i] = text
		}
		names, texts := r.options.members(option)
		for i, name := range names {
			types[slices.IndexFunc(outputs, func(o *output) bool { return strings.EqualFold(o.Name, name) })] = texts[i]
		}
	}
	if types[-1] != "" || types[len(outputs)] != "" {
		return nil, errLeftAlone // DuckDB says which column is missing.
	}
	return types, nil
}
