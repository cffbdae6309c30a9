package intake

import (
	"context"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

func (r *reading) checkJSONValues(ctx context.Context, all *shape) error {
	for _, field := range all.fields {
		if field.kinds == 0 {
			r.Blank = append(r.Blank, field.name())
		}
	}
	path, ambiguous := all.find(nil, func(at, _ *shape) bool { return at.kinds&^isoDate == eitherFirst })
	if ambiguous && !r.options.has("dateformat") {
		return r.files[0].failure("pass dateformat = '%d-%m-%Y' or dateformat = '%m-%d-%Y' to "+r.call.function,
			"has dates in %q that may have the day or the month first", strings.Join(path, "."))
	}
	if path, rounded := all.find(nil, func(at, _ *shape) bool { return at.kinds.isRounded() }); rounded {
		r.note(r.files[0], roundedNote, strings.Join(path, "."))
	}
	return r.nameTypes(ctx, all)
}

// nameTypes gives the columns' types, if DuckDB's own would round whole numbers or misread times.
func (r *reading) nameTypes(ctx context.Context, all *shape) error {
	var notes []string
	look := func(match func(at *shape) bool, note string) {
		if path, found := all.find(nil, func(at, _ *shape) bool { return match(at) }); found {
			notes = append(notes, fmt.Sprintf(note, strings.Join(path, ".")))
		}
	}
	look(func(at *shape) bool { return at.kinds.exactType() != "" }, "the whole numbers in %q are too long for BIGINT, and were read with every digit")
	// Once types are named, DuckDB reads only ISO dates.
	_, otherDates := all.find(nil, func(at, _ *shape) bool { return at.kinds&(dayFirst|monthFirst) != 0 })
	if !otherDates && !r.options.has("dateformat", "timestampformat") {
		look((*shape).hasMixedTimes, "the times in %q are written in several ways, and were all read as timestamps")
		look(func(at *shape) bool { return at.kinds&(shortDate|text) == shortDate }, "%q was read as text; if it holds dates, pass dateformat")
	}
	if notes == nil {
		return nil
	}
	// These columns are not the file's, and DuckDB adds them again.
	bare := options{"hive_partitioning": false}
	for name, value := range r.options {
		if name != "filename" && !strings.HasPrefix(name, "hive_") {
			bare[name] = value
		}
	}
	detected, err := r.Describe(ctx, r.sqlWith(bare))
	if err != nil {
		return err
	}
	var columns structure
	for _, column := range detected {
		at := all.named(column.Name)
		if at.kinds == 0 && len(detected) == 1 {
			at = all // Each record is one value.
		}
		columns = append(columns, member{column.Name, at.exact(sqltype.Parse(column.Type))})
	}
	r.setDefault("columns", columns)
	r.setDefault("auto_detect", true)
	for _, note := range notes {
		r.note(r.files[0], "%s", note)
	}
	return nil
}
