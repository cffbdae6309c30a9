package columns

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// column is a column of a relation, and the columns of assets that its values come from.
type column struct {
	name string
	from []assets.Column
}

// relation is a table or a query, as far as its columns are known.
type relation struct {
	alias   string
	columns []column
	// hasUnknown is set when there are further columns, with unknown names. They are the
	// columns of sources, if that has any, less those in excluded, which is in lower case.
	hasUnknown bool
	sources    []assets.Asset
	excluded   []string
}

func tableRelation(table assets.Asset, schemas Schemas) relation {
	columns, known := schemas[table]
	if !known {
		return relation{hasUnknown: true, sources: []assets.Asset{table}}
	}
	var r relation
	for _, c := range columns {
		r.columns = append(r.columns, column{c.Name, []assets.Column{{Asset: table, Name: c.Name}}})
	}
	return r
}

func (r relation) index(name string) int {
	return slices.IndexFunc(r.columns, func(c column) bool { return strings.EqualFold(c.name, name) })
}

func (r relation) mayHave(name string) bool {
	return r.hasUnknown && !slices.Contains(r.excluded, strings.ToLower(name))
}

// origin is where the named column comes from.
func (r relation) origin(name string) (from []assets.Column) {
	if i := r.index(name); i >= 0 {
		return r.columns[i].from
	}
	for _, source := range r.sources {
		if r.mayHave(name) {
			from = append(from, assets.Column{Asset: source, Name: name})
		}
	}
	return from
}

// renamed gives the first columns other names, as in t(a, b).
func (r relation) renamed(names []string) relation {
	r.columns = slices.Clone(r.columns)
	for i, name := range names {
		if i == len(r.columns) {
			r.columns = append(r.columns, column{})
		}
		r.columns[i].name = name
	}
	return r
}

// lineage covers the relation's own columns, and those of the table that it fills.
func (r relation) lineage(table []lake.Column) (lineage []assets.Lineage) {
	for _, c := range r.columns {
		table = merge(table, lake.Column{Name: c.name})
	}
	for _, c := range table {
		if from := r.origin(c.Name); len(from) > 0 && c.Name != "" && (r.index(c.Name) >= 0 || !slices.Contains(addedColumns, c.Name)) {
			lineage = append(lineage, assets.Lineage{Name: c.Name, From: from})
		}
	}
	return lineage
}

// addedColumns are those that a managed write adds to a query's.
var addedColumns = []string{"_wm_partition", "valid_from", "valid_to", "is_current"}

func union[T comparable](list []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(slices.Clip(list), item)
		}
	}
	return list
}

// scope is what the names in one SELECT can mean.
type scope struct {
	outer     *scope
	ctes      map[string]relation
	relations []relation
	// shared are the columns that a join has merged, in lower case.
	shared []string
	// aliases are the select list so far, and parameters those of the enclosing lambdas.
	aliases    relation
	parameters []string
}

func (s *scope) cte(name string) (relation, bool) {
	for ; s != nil; s = s.outer {
		if r, defined := s.ctes[strings.ToLower(name)]; defined {
			return r, true
		}
	}
	return relation{}, false
}

// origin resolves a dotted name: a column, with perhaps its table before it and fields after it.
func (s *scope) origin(parts []string) (from []assets.Column) {
	if slices.Contains(s.parameters, strings.ToLower(parts[0])) {
		return nil
	}
	for i := len(parts) - 2; i >= 0; i-- {
		for at := s; at != nil; at = at.outer {
			if j := slices.IndexFunc(at.relations, func(r relation) bool { return strings.EqualFold(r.alias, parts[i]) }); j >= 0 {
				return at.relations[j].origin(parts[i+1])
			}
		}
	}
	return s.unqualified(parts[0])
}

func (s *scope) unqualified(name string) (from []assets.Column) {
	var sure, possible []relation
	for _, r := range s.relations {
		if r.index(name) >= 0 {
			sure = append(sure, r)
		} else if r.mayHave(name) {
			possible = append(possible, r)
		}
	}
	switch {
	case slices.Contains(s.shared, strings.ToLower(name)):
		sure = append(sure, possible...)
	case len(sure) > 0:
	case s.aliases.index(name) >= 0:
		return s.aliases.origin(name)
	case len(possible) == 1:
		sure = possible
	case len(possible) == 0 && s.outer != nil:
		return s.outer.unqualified(name)
	}
	for _, r := range sure {
		from = union(from, r.origin(name)...)
	}
	return from
}
