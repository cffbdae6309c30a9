package changes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// joined is the changed rows with the rows that one SELECT joins to them. The other sources are read as
// they are now, since a change to one of those is matched with partitions by its own scan.
type joined struct {
	// tie has a condition if the joins lead to the partition.
	tie
	// others lists the joined sources alone, each after a comma.
	others string
	// lookup says that the rows are a dimension's.
	lookup bool
	// untraced says that the rows are joined in a way that cannot be followed.
	untraced bool
}

// hop is a source that the changed rows reach.
type hop struct {
	item   string
	links  []filters.Link
	lookup bool
}

// join follows the links from the rows, nearest source first, until it comes to one that is filtered by the partition.
// The joins on the way are left joins, so that a source off that path drops no row. isOwn tells the names of the rows' columns.
func (s *scanner) join(ctx context.Context, step filters.Step, rows tie, keys string, isOwn func(string) bool) joined {
	j := joined{tie: tie{rows: rows.rows}, lookup: true, untraced: step.Opaque}
	if j.condition = s.fitting(ctx, rows.rows, partitionLinks(step.Links)); j.condition != "" {
		j.lookup = false
		return j
	}
	unreadable := false
	others := slices.DeleteFunc(slices.Clone(step.Others), func(other filters.Source) bool {
		fails := other.SQL == "" || !s.binds(ctx, tie{rows: noColumns + ", " + itemOf(other), condition: "true"})
		// A filter on the optional side of an outer join makes that an inner join.
		j.untraced = j.untraced || other.Optional && !fails && s.fitting(ctx, noColumns+", "+itemOf(other), step.Conditions) != ""
		unreadable = unreadable || fails
		return fails
	})
	for hops, first := []hop{{item: rows.rows, links: step.Links}}, true; len(hops) > 0; hops, first = hops[1:], false {
		from := hops[0]
		for i := 0; i < len(others); i++ {
			other, item := others[i], itemOf(others[i])
			on := s.linking(ctx, from, item, first)
			if on == "" {
				continue
			}
			next := hop{item, other.Links, from.lookup}
			if first {
				next.lookup = s.looksUp(ctx, on, rows.rows, keys, other)
			}
			if filter := s.fitting(ctx, noColumns+", "+item, slices.Concat(other.Conditions, partitionLinks(other.Links))); filter != "" || other.Filtered {
				return joined{tie: tie{rows: j.rows + ", " + item, condition: strings.TrimSuffix(on+" AND "+filter, " AND ")}, lookup: next.lookup}
			}
			j.rows, j.others = fmt.Sprintf("%s LEFT JOIN %s ON %s", j.rows, item, on), j.others+", "+item
			j.lookup, j.untraced = j.lookup && next.lookup, j.untraced || other.Outer || unreadable
			hops, others, i = append(hops, next), slices.Delete(others, i, i+1), i-1
		}
	}
	if j.others == "" {
		j.lookup = false
		j.untraced = j.untraced || slices.ContainsFunc(step.Links, func(link filters.Link) bool {
			isJoin := link.SQL == "" || len(step.Others) > 0 && !s.binds(ctx, tie{rows.rows, rows.columns, link.SQL})
			return isJoin && slices.ContainsFunc(link.Names, isOwn)
		})
	}
	return j
}

func itemOf(source filters.Source) string {
	return source.SQL + " AS " + catalog.Identifier(source.Alias)
}

func partitionLinks(links []filters.Link) (conditions []string) {
	for _, link := range links {
		if strings.Contains(link.SQL, assets.PartitionToken) {
			conditions = append(conditions, link.SQL)
		}
	}
	return conditions
}

// fitting joins by AND those of the conditions that need the columns of from, and no others.
func (s *scanner) fitting(ctx context.Context, from string, conditions []string) string {
	return allOf(slices.DeleteFunc(slices.Clone(conditions), func(condition string) bool { return !s.needs(ctx, tie{rows: from, condition: condition}) }))
}

func allOf(conditions []string) string {
	if len(conditions) == 0 {
		return ""
	}
	return "(" + strings.Join(conditions, ") AND (") + ")"
}

// linking joins by AND the links of a hop that need both its columns and those of another source.
func (s *scanner) linking(ctx context.Context, from hop, item string, isRows bool) string {
	own := from.item
	if !isRows {
		own = noColumns + ", " + own
	}
	var conditions []string
	for _, link := range from.links {
		binds := func(rows string) bool { return s.binds(ctx, tie{rows: rows, condition: link.SQL}) }
		if link.SQL != "" && binds(own+", "+item) && !binds(own) && !binds(noColumns+", "+item) {
			conditions = append(conditions, link.SQL)
		}
	}
	return allOf(conditions)
}

// looksUp reports whether a join goes from a foreign key of the other source to the key of the rows, as one to a dimension does. The lines
// or the payments of an order are joined by the order's key instead. Only the tables' keys and columns decide, and never their values.
func (s *scanner) looksUp(ctx context.Context, on, rows, keys string, other filters.Source) bool {
	if s.History {
		return true
	} else if !s.binds(ctx, tie{rows: keys + ", " + itemOf(other), condition: on}) {
		return false
	}
	tokens, _ := sqltext.Tokenize(other.SQL) // It was made from tokens.
	isNeeded := func(key string) bool {
		column := catalog.Identifier(key)
		if !s.binds(ctx, tie{rows: fmt.Sprintf("%s, (SELECT %s FROM %s)", noColumns, column, other.SQL), condition: "true"}) {
			// The source has left the column out, unless it has given it another name.
			return sqltext.Statement{Tokens: tokens}.Mentions(strings.ToLower(key))
		}
		return !s.binds(ctx, tie{rows: fmt.Sprintf("%s, (SELECT * EXCLUDE (%s) FROM %s) AS %s", rows, column, other.SQL, catalog.Identifier(other.Alias)), condition: on})
	}
	for _, table := range other.Tables {
		otherKeys := s.OtherKeys[table]
		if len(otherKeys) == 0 {
			lake, schema, name := table.Table()
			columns, err := Columns(ctx, s.conn, s.translate("ducklake."+sqltext.QuoteName(lake, schema, name)))
			if err != nil {
				return false
			}
			otherKeys = []string{columns[0].Name}
		}
		if !slices.ContainsFunc(otherKeys, func(key string) bool { return !isNeeded(key) }) {
			return false
		}
	}
	return len(other.Tables) > 0
}
