package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/cdc"
)

type enumColumn struct {
	index   int
	isArray bool
	labels  map[string]bool
}

func (st *stream) watchEnums(r *route) {
	r.enums = nil
	for i, c := range r.Columns {
		oid := r.to.Known.Definitions[c.Name].Type
		if labels := st.view.types.labels(oid); labels != nil {
			r.enums = append(r.enums, enumColumn{i, st.view.types.isArray(oid), labels})
		}
	}
}

// unknownLabel gives a value of an enum that the catalog does not have, if the row holds one.
// The audit cannot see a value that was added, written and renamed between two of its looks.
func (r *route) unknownLabel(row []cdc.Cell) (label string, found bool) {
	for _, e := range r.enums {
		switch value := row[e.index].Text; {
		case value == nil:
		case !e.isArray && !e.labels[string(value)]:
			return string(value), true
		case e.isArray:
			elements, _ := splitArray(string(value))
			if i := slices.IndexFunc(elements, func(label *string) bool { return label != nil && !e.labels[*label] }); i >= 0 {
				return *elements[i], true
			}
		}
	}
	return "", false
}

// checkLabels stops a mirror that is about to get a value which has been renamed since.
func (st *stream) checkLabels(ctx context.Context, r *route, source *streamedTable, row []cdc.Cell) error {
	if _, found := r.unknownLabel(row); !found {
		return nil
	}
	if _, err := st.reaudit(ctx, r, source); err != nil {
		return err
	}
	st.watchEnums(r)
	if label, found := r.unknownLabel(row); found {
		r.member.Stop(r.to, fmt.Sprintf("the enum value %q in %s has been renamed", label, r.to))
	}
	return nil
}
