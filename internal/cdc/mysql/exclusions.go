package mysql

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func (s *source) excludes(table tableName, column string) bool {
	return s.trigger.ExcludesColumn(table.Schema, table.Name, column)
}

func (s *source) leaveOutExcluded(name tableName, d *definition) {
	excluded := func(column string) bool { return s.excludes(name, column) }
	d.Columns = slices.DeleteFunc(d.Columns, func(c column) bool { return excluded(c.Name) })
	d.Keys = slices.DeleteFunc(d.Keys, func(k uniqueKey) bool { return slices.ContainsFunc(k.Columns, excluded) })
}

// possibleRename says that one of a table's columns may be an excluded one, under a name that exclude_columns does not match.
// The server gives a column no id, and a table may be copied before the stream has read its rename, so only the user can tell.
type possibleRename struct {
	From string   `json:"from"`
	To   []string `json:"to"`
	// Exclusions is a digest of exclude_columns, an edit of which is the user's answer.
	Exclusions string `json:"exclusions"`
}

// renameFault stops a table that may have an excluded column under another name. d lacks the excluded columns, and t is nil if it is new.
func (s *session) renameFault(f *cdc.Found, d *definition, t *followed) *diagnostic.Diagnostic {
	if s.member == nil {
		return nil
	}
	exclusions, rename := cdc.Digest(s.trigger.ExcludeColumns), s.state.Renames[f.String()]
	if rename.Exclusions != exclusions || !slices.ContainsFunc(rename.To, func(name string) bool { return d.column(name) != nil }) {
		rename = possibleRename{Exclusions: exclusions}
		if t == nil {
			rename.findTable(d, s.member.SortedTables())
		} else if t.Exclusions == exclusions {
			rename.findColumn(f, d, t)
		}
	}
	if len(rename.To) == 0 {
		delete(s.state.Renames, f.String())
		return nil
	}
	s.state.Renames[f.String()] = rename
	return cdc.TablesFault("add it to exclude_columns; if it may be stored, make any other edit of that list",
		"the column %s of %s may be the excluded %s, renamed", strings.Join(rename.To, " or "), f, rename.From)
}

// findColumn looks for columns that have come while an excluded one has gone.
func (r *possibleRename) findColumn(f *cdc.Found, d *definition, t *followed) {
	gone := slices.IndexFunc(t.Excluded, func(name string) bool { return !containsFold(f.Columns, name) })
	for _, c := range d.stored() {
		if gone >= 0 && t.Known.column(c.Name) == nil {
			r.From, r.To = t.String()+"."+t.Excluded[gone], append(r.To, c.Name)
		}
	}
}

// findTable looks for a table all of whose columns a new one has, with one that is excluded only under the old table's name.
func (r *possibleRename) findTable(d *definition, tables []*followed) {
	for _, old := range tables {
		kept := slices.IndexFunc(old.Excluded, func(name string) bool { return d.column(name) != nil })
		if kept >= 0 && old.Exclusions == r.Exclusions && !slices.ContainsFunc(old.Known.Columns, func(c column) bool { return d.column(c.Name) == nil }) {
			r.From, r.To = old.String()+"."+old.Excluded[kept], []string{old.Excluded[kept]}
		}
	}
}
