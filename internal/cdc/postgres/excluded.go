package postgres

import (
	"maps"
	"slices"

	"github.com/jackc/pglogrepl"
)

// noteExcluded remembers a table's excluded columns, and the partitions that have them too.
func (k *known) noteExcluded(now *sourceTable) {
	k.Excluded, k.ExcludedIn = now.excluded, nil
	if len(now.excluded) > 0 && now.partitioned() {
		for _, l := range now.Leaves {
			k.ExcludedIn = append(k.ExcludedIn, l.OID)
		}
	}
}

// excludedBefore gives, by oid, the columns that a trigger has left out of each table, whatever that is called now.
// A partition that has been detached has those of its former parent, under numbers of its own.
func excludedBefore(m *member, v *view) map[uint32]map[int][3]string {
	excluded := map[uint32]map[int][3]string{}
	add := func(oid uint32, columns map[int][3]string) {
		if excluded[oid] == nil {
			excluded[oid] = map[int][3]string{}
		}
		maps.Copy(excluded[oid], columns)
	}
	for _, t := range m.SortedTables() {
		add(t.Known.OID, t.Known.Excluded)
		for _, oid := range t.Known.ExcludedIn {
			detached := v.relations[oid]
			if detached == nil || v.classes[oid].Parent != 0 {
				continue
			}
			for number, was := range t.Known.Excluded {
				for _, name := range v.relations[t.Known.OID].namesOfExcluded(number, was) {
					if a, exists := detached.attribute(name); exists {
						add(oid, map[int][3]string{a.Number: was})
					}
				}
			}
		}
	}
	return excluded
}

// namesOfExcluded gives the name under which a column was excluded, and the one that it has now. r may be nil.
func (r *relation) namesOfExcluded(number int, was [3]string) []string {
	names := []string{was[2]}
	if r != nil {
		if i := slices.IndexFunc(r.Attributes, func(a attribute) bool { return a.Number == number }); i >= 0 {
			names = append(names, r.Attributes[i].Name)
		}
	}
	return names
}

// excludedNames gives the columns of the stream's table that may be excluded ones. If the stream has an excluded column
// under none of its known names, any name that the catalog lacks may be one that it had for a time.
func excludedNames(t *followed, source *streamedTable, now *sourceTable) map[string]bool {
	if now.describes(source) {
		// The stream has passed the drop of these.
		for _, number := range now.Dropped {
			delete(t.Known.Excluded, number)
			delete(now.excluded, number)
			t.Save()
		}
	}
	formerNames, hidden := map[string]bool{}, false
	for _, excluded := range []map[int][3]string{t.Known.Excluded, now.excluded} {
		for number, was := range excluded {
			names := now.namesOfExcluded(number, was)
			formerNames[was[2]] = true
			hidden = hidden || !slices.ContainsFunc(source.Columns, func(c *pglogrepl.RelationMessageColumn) bool { return slices.Contains(names, c.Name) })
		}
	}
	found := map[string]bool{}
	for _, c := range source.Columns {
		_, exists := now.attribute(c.Name)
		found[c.Name] = now.excludes(c.Name) || !exists && (hidden || formerNames[c.Name])
	}
	return found
}
