package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/cdc"
)

// audit compares what is known of a table with the catalog, for changes of which the stream says nothing. It stops the table if one
// has left its mirror wrong, and otherwise brings what is known up to date. After errLocked it has changed nothing.
func (s *session) audit(ctx context.Context, m *member, t *followed, now *sourceTable) error {
	if !t.Following() || m.Stopped != "" {
		return nil
	}
	k := t.Known
	t.Save()
	hasLakeTable := m.Mirror != nil || m.OneTable || m.HasEachTable()
	switch {
	case m.Mirror == nil && k.OID != now.OID && m.CopiesNewTables():
		t.Restart() // A change log loses nothing by a copy.
		return nil
	case k.Entry == "" || !hasLakeTable:
		t.Known.notePublication(now)
		return nil
	}
	cause := k.publicationDrift(now, m.Publication)
	if cause == "" && m.Mirror != nil {
		var err error
		if cause, err = s.auditRows(ctx, m, t, &k, now); err != nil {
			return err
		}
	}
	if cause != "" {
		m.Stop(t, cause)
		return nil
	}
	k.notePublication(now)
	t.Known = k
	return nil
}

func (k *known) notePublication(now *sourceTable) {
	k.OID, k.Entry, k.Via, k.Options = now.OID, now.entry.Entry, now.entry.Via, optionsOf(now.publication)
}

func optionsOf(p *publication) options {
	if p == nil {
		return options{}
	}
	return options{Altered: p.Altered, Publish: fmt.Sprint(p.Insert, p.Update, p.Delete, p.Truncate), Rest: fmt.Sprint(p.Owner, p.Generated, p.ViaRoot)}
}

func (k *known) publicationDrift(now *sourceTable, name string) string {
	switch was, is := k.Options, optionsOf(now.publication); {
	case k.OID != now.OID:
		return fmt.Sprintf("%s is not the table that was copied", now)
	case k.Entry != now.entry.Entry || was.Altered != "" && k.Via != now.entry.Via:
		return fmt.Sprintf("%s has been taken out of the publication %s, or is published in another way", now, name)
	case was.Altered == "" || was.Altered == is.Altered:
		return ""
	case was.Publish != is.Publish:
		return fmt.Sprintf("the option publish of the publication %s has changed", name)
	case was.Rest == is.Rest:
		return fmt.Sprintf("the publication %s has been altered and is as it was, as after publish is narrowed for a moment", name)
	}
	return ""
}

// auditRows looks for values and rows that have changed with no write. It replaces the maps and lists of k, and changes none.
func (s *session) auditRows(ctx context.Context, m *member, t *followed, k *known, now *sourceTable) (cause string, err error) {
	if k.Leaves == nil && k.Files != "" {
		if err := s.upgradeLeaves(ctx, m, t, k, now); err != nil {
			return "", err
		}
	}
	spellings := s.view.types.spellings(now.columns)
	if cause := s.view.types.respelled(k.Spellings, spellings); cause != "" {
		return fmt.Sprintf("%s, which changes the values of %s", cause, now), nil
	}
	added, altered, cause := k.compareColumns(now, s.view.types)
	if cause != "" {
		return cause, nil
	}
	rewritten, err := s.rewrittenLeaves(ctx, k, now, len(added)+len(altered) > 0)
	if err != nil {
		return "", err
	}
	if cause, err := s.auditAltered(ctx, now, altered, rewritten); cause != "" || err != nil {
		return cause, err
	}
	if cause, err := s.auditAdded(ctx, k, now, added, rewritten); cause != "" || err != nil {
		return cause, err
	}
	if !slices.Equal(k.columnNames(), namesOf(now.columns)) {
		if s.columnsDue[t], err = s.catalog.position(ctx, s.server.Standby); err != nil {
			return "", err
		}
	}
	k.noteColumns(now)
	k.Spellings = spellings
	if !now.partitioned() {
		k.Leaves = knownLeaves(now.relation)
		return "", nil
	}
	return s.auditPartitions(ctx, m, t, k, now, rewritten)
}

func namesOf(columns []attribute) (names []string) {
	for _, a := range columns {
		names = append(names, a.Name)
	}
	return names
}

// compareColumns gives the columns that are new and those whose definitions have changed, unless one of them is a drift by itself.
func (k *known) compareColumns(now *sourceTable, types typeCatalog) (added, altered []attribute, cause string) {
	for _, a := range now.columns {
		number, had := k.Numbers[a.Name]
		was, kept := k.column(a.Name)
		switch definition := k.Definitions[a.Name]; {
		case !had && a.Number <= k.lastNumber():
			return nil, nil, fmt.Sprintf("a column of %s has been renamed, or newly published, as %s", now, a.Name)
		case !had:
			added = append(added, a)
		case number != a.Number || !kept:
			return nil, nil, fmt.Sprintf("%s.%s has been dropped and added again", now, a.Name)
		case !definition.hasType(a.Type, a.Modifier) && was.Type != types.column(a).Type:
			return nil, nil, fmt.Sprintf("the type of %s.%s has changed from %s to %s", now, a.Name, was.Type, types.column(a).Type)
		case definition.Altered != a.Altered:
			altered = append(altered, a)
		}
	}
	return added, altered, ""
}

// rewrite is a table or a partition that has a new file.
type rewrite struct {
	leaf
	// intact says that it has a row from before the last audit. VACUUM FULL and CLUSTER keep each row's xmin, and TRUNCATE and ALTER TABLE do not.
	intact bool
}

func (s *session) rewrittenLeaves(ctx context.Context, k *known, now *sourceTable, columnsChanged bool) (rewritten []rewrite, err error) {
	for _, l := range now.Leaves {
		// The stream shows the truncate of a whole table.
		if was, known := k.leaf(l.OID); !known || was.File == l.File || !columnsChanged && !now.partitioned() {
			continue
		}
		r := rewrite{leaf: l}
		if s.state.Horizon != 0 {
			if r.intact, _, err = s.hasRow(ctx, l, s.olderThanHorizon()); err != nil {
				return nil, err
			}
		}
		rewritten = append(rewritten, r)
	}
	return rewritten, nil
}

// auditAltered looks for rows that ALTER COLUMN … USING has written.
func (s *session) auditAltered(ctx context.Context, now *sourceTable, altered []attribute, rewritten []rewrite) (cause string, err error) {
	for _, r := range rewritten {
		for _, a := range altered {
			if r.intact {
				break
			}
			// Any rewrite alters a column that was added with a default. Only that of ALTER TABLE leaves its id in the rows.
			suspects := notNewerThan(a.Altered)
			if a.Altered == r.Reindexed {
				suspects = fmt.Sprintf("xmin = '%s'::xid", a.Altered)
			}
			if found, sure, err := s.hasRow(ctx, r.leaf, suspects); err != nil {
				return "", err
			} else if found || !sure {
				return alteredCause(now, a.Name), nil
			}
		}
	}
	return "", nil
}

func alteredCause(table fmt.Stringer, column string) string {
	return fmt.Sprintf("%s was rewritten and its column %s was altered, which may have changed values that were not sent", table, column)
}

// auditAdded notes each new column with the value that the older rows have in it, which must be one for all.
func (s *session) auditAdded(ctx context.Context, k *known, now *sourceTable, added []attribute, rewritten []rewrite) (cause string, err error) {
	k.Pending = slices.DeleteFunc(slices.Clone(k.Pending), func(c pendingColumn) bool { _, sent := now.column(c.Name); return !sent })
	for _, a := range added {
		values, sure := []*string{nil}, a.Generated == ""
		if a.Missing != nil {
			values, _ = splitArray(*a.Missing)
		} else if sure && len(rewritten) > 0 {
			if values, sure, err = s.olderValues(ctx, a, rewritten); err != nil {
				return "", err
			}
		}
		if !sure || len(values) > 1 {
			return fmt.Sprintf("%s was rewritten as it got the column %s, whose values in the older rows were not sent", now, a.Name), nil
		}
		column := pendingColumn{Column: s.view.types.column(a)}
		if len(values) == 1 && values[0] != nil {
			column.Before = new(string(Adapter{}.Encode(column.Column, []byte(*values[0]))))
		}
		if cause, err := s.auditAltered(ctx, now, []attribute{a}, rewritten); err != nil {
			return "", err
		} else if cause != "" {
			column.RewrittenBy = parseXID(a.Altered)
		}
		k.Pending = append(k.Pending, column)
	}
	return "", nil
}

// olderValues reads a new column from the rows that have not been written since it came, because a rewrite removes its default from the catalog.
func (s *session) olderValues(ctx context.Context, a attribute, rewritten []rewrite) (values []*string, sure bool, err error) {
	for _, r := range rewritten {
		rows := notNewerThan(a.Altered)
		if r.intact {
			rows = s.olderThanHorizon() + " LIMIT 1"
		}
		var some []*string
		if sure, err := s.probe(ctx, &some, fmt.Sprintf(`SELECT coalesce(json_agg(value), '[]') FROM (SELECT value FROM (
			SELECT CASE WHEN num_nulls(%[1]s) = 0 THEN format('%%s', %[1]s) END AS value FROM ONLY %[2]s WHERE %[3]s) AS older GROUP BY 1 LIMIT 2) AS few`, quoteName(a.Name), r.Name, rows)); !sure {
			return nil, false, err
		}
		values = slices.CompactFunc(append(values, some...), func(a, b *string) bool { return cdc.Digest(a) == cdc.Digest(b) })
	}
	return values, true, nil
}

func (k *known) noteColumns(now *sourceTable) {
	k.Numbers, k.Definitions = maps.Clone(k.Numbers), map[string]definition{}
	for _, a := range now.columns {
		k.Numbers[a.Name], k.Definitions[a.Name] = a.Number, definition{a.Type, a.Modifier, a.Altered}
	}
	for _, a := range now.Attributes {
		k.Last = max(k.Last, a.Number)
	}
	for _, number := range now.Dropped {
		k.Last = max(k.Last, number)
	}
}
