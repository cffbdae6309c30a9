package logicalplan

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/sql/syntax"
)

// relation is a query that has some columns of an operator's rows. It may have rows that the operator lacks.
type relation struct {
	query string
	// known holds the values that query has, by the identity of a column, or of an expression over columns.
	known map[string]value

	// The rest is set for changes.
	input *Input
	// grouped says that they have passed an operator that groups, and partial that some of its keys were not known.
	grouped, partial bool
	// obstacle is why nothing is known, if some operator is to blame.
	obstacle string
}

// value is SQL over the columns of a relation.
type value struct {
	sql string
	// constant says that it depends on no column, and so tells no rows apart.
	constant bool
	// onlyEqual says that the operator's value may differ from it as -0.0 does from 0.0, so that nothing can be computed from it.
	onlyEqual bool
	source    Source
}

// target is an expression, and the identity under which its value is to be known.
type target struct {
	identity   string
	expression syntax.Tree
}

func (w *walker) unknown() relation { return relation{query: "SELECT 1 AS " + w.newName()} }

// stopped is a change that may reach any row.
func (w *walker) stopped(change relation, obstacle string) relation {
	change.query, change.known, change.obstacle = w.unknown().query, nil, cmp.Or(change.obstacle, obstacle)
	return change
}

// project computes those of the targets that r has the values for.
func (w *walker) project(r relation, columns []column, targets []target) relation {
	known, selected := map[string]value{}, []string{"1 AS " + w.newName()}
	for _, t := range targets {
		if v, found := resolve(t.expression, columns, r.known); found {
			name := w.newName()
			selected = append(selected, v.sql+" AS "+name)
			v.sql = name
			known[t.identity] = v
		}
	}
	r.query, r.known = fmt.Sprintf("SELECT %s FROM (%s)", strings.Join(selected, ", "), r.query), known
	return r
}

// group gives the distinct values of an operator's keys. ungrouped is the obstacle if it has none.
func (w *walker) group(r relation, columns []column, keys []target, ungrouped string) relation {
	if len(keys) == 0 {
		return w.stopped(r, ungrouped)
	}
	r = w.project(r, columns, keys)
	r.query, r.grouped = "SELECT DISTINCT * FROM ("+r.query+")", true
	for _, key := range keys {
		v, known := r.known[key.identity]
		if r.partial = r.partial || !known; known {
			r.known[key.identity] = v.comparedAs(typeName(typeOf(key.expression)))
		}
	}
	return r
}

// comparedAs is a value that stands for any that is equal to it.
func (v value) comparedAs(sqlType string) value {
	v.onlyEqual = v.onlyEqual || !IsOrdered(sqlType)
	return v
}

// renamed gives the values of a branch's columns to those of its set operation, in which a constant tells the branches apart.
func (r relation) renamed(from, to []column, compared bool) relation {
	known := map[string]value{}
	for i := range min(len(from), len(to)) {
		if v, found := r.known[from[i].name]; found && from[i].sqlType == to[i].sqlType {
			if v.constant = false; compared {
				v = v.comparedAs(to[i].sqlType)
			}
			known[to[i].name] = v
		}
	}
	r.known = known
	return r
}

// union keeps the columns that every branch has.
func (w *walker) union(branches []relation, columns []column) relation {
	known, selected := map[string]value{}, make([]string, len(branches))
	for _, c := range columns {
		v, inAll := value{sql: c.name}, true
		for _, branch := range branches {
			own, found := branch.known[c.name]
			v.onlyEqual, inAll = v.onlyEqual || own.onlyEqual, inAll && found
		}
		for i := 0; inAll && i < len(branches); i++ {
			known[c.name], selected[i] = v, selected[i]+", "+branches[i].known[c.name].sql+" AS "+c.name
		}
	}
	for i, branch := range branches {
		selected[i] = fmt.Sprintf("SELECT 1 AS %s%s FROM (%s)", w.newName(), selected[i], branch.query)
	}
	return relation{query: strings.Join(selected, " UNION ALL "), known: known}
}
