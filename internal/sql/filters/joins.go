package filters

import (
	"slices"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// Equality is the two sides of an = or an IN. Right is empty for a column of USING.
type Equality struct{ Left, Right string }

// Parent is another table of a SELECT, by whose rows the script picks a partition's.
type Parent struct {
	Table assets.Asset
	Alias string
	// Conditions are as in its own Step. A row has no effect unless it meets Links with a row of Table that meets them.
	Conditions, Links []string
}

// sidesOf splits a condition that is a plain equality.
func sidesOf(condition sqltext.Tokens) (left, right sqltext.Tokens, ok bool) {
	at := slices.IndexFunc(condition, func(t sqltext.Token) bool { return t.Is("=") })
	if at < 0 || condition[at+1:].Has("=") || condition.Has("NOT", "IS", "OR", "IN", "LIKE", "BETWEEN", "CASE", "<", ">", "!") {
		return nil, nil, false
	}
	return condition[:at], condition[at+1:], true
}

// noteJoin remembers the equalities of one ON or WHERE.
func (s *selection) noteJoin(conditions []sqltext.Tokens) {
	var join []Equality
	for _, condition := range conditions {
		in := slices.IndexFunc(condition, func(t sqltext.Token) bool { return t.Is("IN") })
		if in > 0 && in+1 < len(condition) && startsSubquery(condition, in+1) {
			s.joins = append(s.joins, []Equality{{Left: text(condition[:in])}})
		} else if left, right, ok := sidesOf(condition); ok && !hasPartition(condition) {
			join = append(join, Equality{text(left), text(right)})
		}
	}
	if len(join) > 0 {
		s.joins = append(s.joins, join)
	}
}

func (s *selection) noteUsing(columns sqltext.Tokens) {
	var join []Equality
	for _, column := range columns.SplitCommas() {
		join = append(join, Equality{Left: text(column)})
	}
	s.joins = append(s.joins, join)
}

func (p *parser) parents(o *origin) (parents []Parent) {
	var links []string
	for _, condition := range o.in.conditionsOn(o) {
		if !hasPartition(condition) && p.isRepeatable(condition) {
			links = append(links, text(condition))
		}
	}
	for _, other := range o.in.origins {
		if conditions := p.conditions(other); other != o && other.table.Kind == assets.Lake && len(conditions) > 0 {
			parents = append(parents, Parent{Table: other.table, Alias: other.alias, Conditions: conditions, Links: links})
		}
	}
	return parents
}
