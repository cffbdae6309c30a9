package postgres

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// generatedSince is the first version whose publications can send a generated column.
const generatedSince = 18

// sourceTable is a table as one trigger would get it now.
type sourceTable struct {
	*relation
	publication *publication
	entry       publishedTable
	isPublished bool
	// columns are those that the server sends, less the excluded. They are the one list, for the copy and the stream.
	columns []attribute
	// excluded gives, by number, the schema, table and column under whose names each was excluded.
	excluded map[int][3]string
}

// inspection judges the tables of one trigger, and changes nothing.
type inspection struct {
	*view
	subscriber
	publication *publication
	warnings    []string
}

func (v *view) inspect(sub subscriber) *inspection {
	return &inspection{view: v, subscriber: sub, publication: v.publications[sub.Publication]}
}

func (in *inspection) warn(format string, args ...any) {
	in.warnings = append(in.warnings, fmt.Sprintf(format, args...))
}

const publishFix = "the resource's user must own the tables and the publication, and have CREATE on the database to make one; or else their owner can make the publication"

// checkPublication gives a fault of the whole trigger.
func (in *inspection) checkPublication() *diagnostic.Diagnostic {
	name := in.Publication
	switch p := in.publication; {
	case p == nil && len(in.Tables) == 0:
		return diagnostic.TriggerError.Errorf("the database %s has no publication %s", in.Database, name).WithField("publication_name").
			WithFix("add tables: [public.<table>] to the trigger file, and it is made")
	case p == nil && !in.mayCreate:
		return cdc.TablesFault(publishFix, "the tables cannot be published, because the user may not make the publication %s", name)
	case p == nil || in.Mirror == nil:
	case !p.Insert || !p.Update:
		// Publishing more in this one would break the updates of any of its tables whose identity does not fit.
		return diagnostic.TriggerError.Errorf("the publication %s leaves out inserts or updates, which a key= table needs", name).WithField("publication_name").
			WithFix("name a publication that does not exist yet, list the table under tables, and it is made")
	case p.keepsRemoved():
		in.warn("the publication %s leaves out deletes or truncates, so the lake keeps the rows that those remove", name)
	}
	return nil
}

// describe keeps out a column that was excluded before, under whatever name it or its table has now.
func (in *inspection) describe(r *relation, before map[int][3]string) *sourceTable {
	table := &sourceTable{relation: r, publication: in.publication, excluded: map[int][3]string{}}
	table.entry, table.isPublished = in.publication.find(r.OID)
	for _, a := range r.Attributes {
		switch was, known := before[a.Number]; {
		case in.ExcludesColumn(r.Schema, r.Name, a.Name):
			table.excluded[a.Number] = [3]string{r.Schema, r.Name, a.Name}
		case known && in.ExcludesColumn(was[0], was[1], was[2]):
			table.excluded[a.Number] = was
			in.warn("%s.%s is left out, because it was excluded as %s; put its new name in exclude_columns", r, a.Name, strings.Join(was[:], "."))
		case in.sends(table, a):
			table.columns = append(table.columns, a)
		case a.Generated != "":
			in.warn("%s.%s is left out, because the server does not send that generated column; compute it in the query", r, a.Name)
		}
	}
	// The stream may still bring the values of a dropped column.
	for _, number := range r.Dropped {
		if was, known := before[number]; known && in.ExcludesColumn(was[0], was[1], was[2]) {
			table.excluded[number] = was
		}
	}
	return table
}

func (in *inspection) sends(table *sourceTable, a attribute) bool {
	if table.entry.Columns != nil {
		return slices.Contains(table.entry.Columns, a.Name)
	}
	// A table is inspected again once it is published.
	return a.Generated == "" || a.Generated == "s" && in.Version >= generatedSince && (!table.isPublished || in.publication.Generated)
}

func (t *sourceTable) column(name string) (attribute, bool) {
	i := slices.IndexFunc(t.columns, func(a attribute) bool { return a.Name == name })
	if i < 0 {
		return attribute{}, false
	}
	return t.columns[i], true
}

func (t *sourceTable) excludes(name string) bool {
	a, exists := t.attribute(name)
	_, excluded := t.excluded[a.Number]
	return exists && excluded
}

// judge says whether the table can be followed, and by which key. key is the one that it has been followed by.
func (in *inspection) judge(table *sourceTable, key []string, needsCopy bool) cdc.Found {
	found := cdc.Found{Schema: table.Schema, Name: table.Name}
	for _, a := range table.Attributes {
		if found.Columns = append(found.Columns, a.Name); table.excludes(a.Name) {
			found.Excluded = append(found.Excluded, a.Name)
		}
	}
	in.warnOfConflicts(table)
	if found.Fault = in.checkPublishable(table); found.Fault == nil {
		found.Fault = in.checkUnsentRows(table)
	}
	if found.Fault == nil {
		found.Key, found.Fault = in.findKey(table, key)
	}
	if found.Fault == nil && in.Mirror != nil {
		found.Fault = in.checkMirror(table, found.Key)
	}
	if found.Fault == nil && needsCopy && slices.ContainsFunc(table.columns, func(a attribute) bool { return !a.Readable }) {
		found.Fault = cdc.TablesFault(fmt.Sprintf("run GRANT SELECT ON %s TO <user>, and give the user BYPASSRLS if the table has row security", table.sql()),
			"the resource's user cannot read all of %s, and so cannot copy it", table)
	}
	return found
}

// orExclude adds the other way out for a table that a pattern took.
func (in *inspection) orExclude(table *sourceTable, fix string) string {
	if in.Takes(table.Schema, table.Name) || in.HasEachTable() && len(in.Tables) == 0 {
		return fmt.Sprintf("%s; or add %s to exclude_tables", fix, table)
	}
	return fix
}

const addKey = "give it a primary key that is not deferrable"

// checkPublishable comes before a table is published, since the server then refuses updates of one whose identity does not fit.
func (in *inspection) checkPublishable(table *sourceTable) *diagnostic.Diagnostic {
	switch p, c := in.publication, in.classes[table.OID]; {
	case table.isPublished:
		return nil
	case !c.isTable():
		return cdc.TablesFault("name the tables that hold its rows", "%s is not a table", table)
	case c.Unlogged:
		return cdc.TablesFault(in.orExclude(table, fmt.Sprintf("run ALTER TABLE %s SET LOGGED", table.sql())), "%s is unlogged, so the server has no changes of it to send", table)
	case p != nil && table.partitioned() && !p.ViaRoot:
		return cdc.TablesFault(fmt.Sprintf("run ALTER PUBLICATION %s SET (publish_via_partition_root = true), or name another publication", quoteName(in.Publication)),
			"%s is partitioned, and the publication %s sends changes under the names of partitions", table, in.Publication)
	case p != nil && p.ancestorsRow(c, in.classes) != "":
		return cdc.TablesFault("name the partitioned table instead", "the changes of %s are published under the name of its parent", table)
	}
	for _, id := range in.identities[table.OID] {
		for _, p := range in.plannedRules(id) {
			switch c := id.conflictWith(p, in.Version); {
			case c == nil:
			case id.isMissing():
				// Whole old rows would let the table be published, but a mirror needs a key as well.
				if in.Mirror == nil || !in.HasEachTable() || len(table.Unique) > 0 {
					c.fix = in.adviseFullIdentity(c.fix, id)
				}
				return cdc.TablesFault(in.orExclude(table, c.fix),
					"%s has no primary key or other replica identity, so publishing it would make the application's updates and deletes fail", id.Name)
			default:
				if c.onlyOption {
					c.fix = "name a publication that does not exist yet, and it is made to fit"
				}
				return cdc.TablesFault(in.orExclude(table, c.fix), "publishing %s would make the application's updates and deletes fail, because %s", id.Name, c.cause)
			}
		}
	}
	if !table.Owned || in.publication != nil && !in.publication.Owned {
		return cdc.TablesFault(publishFix, "%s cannot be published, because the user does not own both it and the publication %s", table, in.Publication)
	}
	return nil
}

// checkUnsentRows refuses to mirror a table of which a query shows rows that the server does not send as its changes.
func (in *inspection) checkUnsentRows(table *sourceTable) (fault *diagnostic.Diagnostic) {
	switch i := slices.IndexFunc(table.Leaves, func(l leaf) bool { c := in.classes[l.OID]; return c != nil && c.Unlogged }); {
	case i >= 0:
		fault = cdc.TablesFault(in.orExclude(table, fmt.Sprintf("run ALTER TABLE %s SET LOGGED", table.Leaves[i].Name)),
			"the partition %s of %s is unlogged, so the server has no changes of it to send", table.Leaves[i].Name, table)
	case len(table.Children) > 0 && !in.wantsOnly(table.relation):
		fault = cdc.TablesFault(fmt.Sprintf("write ONLY %s in tables to take just its own rows, and follow each inheriting table by itself", table),
			"%s inherits from %s, which shows its rows too, but the server does not send them as changes of that", table.Children[0], table)
	default:
		return nil
	}
	if in.Mirror == nil {
		in.warn("%s", diagnostic.OneLine(fault.Error()))
		return nil
	}
	return fault
}

// findKey gives no key for a change log, but refuses one whose deletes would not say which row they are of.
func (in *inspection) findKey(table *sourceTable, followedBy []string) (key []string, fault *diagnostic.Diagnostic) {
	keyExcluded := func(key []string) *diagnostic.Diagnostic {
		if i := slices.IndexFunc(key, table.excludes); i >= 0 {
			return cdc.TablesFault(in.orExclude(table, "take it out of exclude_columns"), "exclude_columns leaves out %s.%s, which is part of its key", table, key[i]).WithField("exclude_columns")
		}
		return nil
	}
	switch {
	case in.Mirror == nil:
		for _, id := range in.identities[table.OID] {
			if fault := keyExcluded(id.Columns); fault != nil {
				return nil, fault
			}
		}
		return nil, nil
	case in.HasEachTable():
		return in.ownKey(table, followedBy, keyExcluded)
	}
	for _, name := range in.Mirror.Key {
		i := slices.IndexFunc(table.Attributes, func(a attribute) bool { return strings.EqualFold(a.Name, name) })
		if i >= 0 {
			name = table.Attributes[i].Name
		}
		if fault := keyExcluded([]string{name}); fault != nil {
			return nil, fault
		} else if _, sent := table.column(name); !sent {
			return nil, cdc.TablesFault("correct key= on the script's materialize line", "the key column %q is not among those that the server sends of %s", name, table)
		}
		key = append(key, name)
	}
	if !slices.ContainsFunc(table.Unique, func(unique []string) bool { return isSubset(unique, key) }) {
		fix := "give the table a primary key that is not deferrable, or keep the change log with append"
		if len(table.Unique) > 0 {
			fix = "use key=" + strings.Join(table.Unique[0], ",")
		}
		return nil, cdc.TablesFault(fix, "no primary key or unique index on NOT NULL columns makes key=%s unique in %s", strings.Join(key, ","), table)
	}
	return key, nil
}

// ownKey picks, of a table's unique keys, one that comes with its updates and deletes. The one that it has been followed by stays if it can.
func (in *inspection) ownKey(table *sourceTable, followedBy []string, keyExcluded func([]string) *diagnostic.Diagnostic) ([]string, *diagnostic.Diagnostic) {
	if len(table.Unique) == 0 {
		return nil, cdc.TablesFault(in.orExclude(table, addKey), "%s has no primary key, nor a unique index on NOT NULL columns", table)
	}
	unsent := func(name string) bool { _, sent := table.column(name); return !sent }
	usable := slices.DeleteFunc(slices.Clone(table.Unique), func(key []string) bool {
		return slices.ContainsFunc(key, unsent) || slices.ContainsFunc(in.identities[table.OID], func(id identity) bool { return !id.Full && !isSubset(key, id.Columns) })
	})
	switch first := table.Unique[0]; {
	case slices.ContainsFunc(usable, func(key []string) bool { return slices.Equal(key, followedBy) }):
		return followedBy, nil
	case len(usable) > 0:
		return usable[0], nil
	case slices.ContainsFunc(first, table.excludes):
		return nil, keyExcluded(first)
	default:
		return nil, cdc.TablesFault(in.orExclude(table, "make its primary key its replica identity, and publish those columns"),
			"the server does not send the key %s with the updates and deletes of %s", strings.Join(first, ","), table)
	}
}

func (in *inspection) checkMirror(table *sourceTable, key []string) *diagnostic.Diagnostic {
	m := in.Mirror
	for _, id := range in.identities[table.OID] {
		if id.Full {
			continue
		}
		if !isSubset(key, id.Columns) {
			return cdc.TablesFault(in.adviseFullIdentity("use its primary key", id), "the server does not send key=%s with the updates and deletes of %s", strings.Join(key, ","), id.Name)
		}
		for _, a := range table.columns {
			if a.Toastable && !slices.Contains(key, a.Name) && slices.ContainsFunc(m.Computed, func(name string) bool { return strings.EqualFold(name, a.Name) }) {
				return cdc.TablesFault(in.adviseFullIdentity("compute it in a second node", id),
					"the query computes from %s.%s, which may be large, and the server leaves a TOAST value out of an update that does not change it", table, a.Name)
			}
		}
		if m.Filtered && slices.ContainsFunc(table.columns, func(a attribute) bool { return a.Toastable }) {
			in.warn("a row that an update brings into the query's filter comes without its TOAST values, and would block the trigger; %s",
				in.adviseFullIdentity("filter in a second node", id))
			break
		}
	}
	return nil
}

func isSubset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(name string) bool { return !slices.Contains(all, name) })
}
