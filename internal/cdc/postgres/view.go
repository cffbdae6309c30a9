package postgres

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// view is the catalog as of one moment, as far as it bears on the slot's triggers. It takes a few queries, however many they are.
type view struct {
	server
	classes      map[uint32]*class
	byName       map[[2]string]*class
	publications map[string]*publication
	// selections are keyed by trigger.
	selections map[string]selection
	relations  map[uint32]*relation
	identities map[uint32][]identity
	types      typeCatalog
	// mayCreate says that the user may make a publication.
	mayCreate bool
	// watched are the relations whose columns and indexes Digest covers.
	watched []uint32
}

// class is a table, or something that a trigger file might take for one.
type class struct {
	OID          uint32
	Schema, Name string
	Kind         string
	// Parent is set for a partition.
	Parent uint32
	// OfExtension is also set in a schema of an extension, such as the one in which pg_repack keeps a copy of the table that it works on.
	OfExtension bool
	// Stored says that it has a stored generated column, on a server that can publish one.
	Unlogged, Stored bool
}

func (c *class) isTable() bool     { return c.Kind == "r" || c.Kind == "p" }
func (c *class) publishable() bool { return c.isTable() && !c.Unlogged }

// selection is what one trigger file selects.
type selection struct {
	tables []*class
	// missing are the names that no table has, and written the tables that a pattern would take if no script wrote them.
	missing, written []string
}

func (s selection) has(oid uint32) bool {
	return slices.ContainsFunc(s.tables, func(c *class) bool { return c.OID == oid })
}

// classesQuery leaves out the server's own tables, whose oids are below 16384.
const classesQuery = `
	SELECT json_build_object('MayCreate', has_database_privilege(current_database(), 'CREATE'), 'Classes', json_object_agg(c.oid, json_build_object(
		'OID', c.oid::bigint, 'Schema', nspname, 'Name', relname, 'Kind', relkind, 'Unlogged', relpersistence = 'u',
		'Parent', (SELECT inhparent::bigint FROM pg_inherits WHERE relispartition AND inhrelid = c.oid),
		'OfExtension', EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
			OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_namespace'::regclass AND objid = n.oid AND deptype = 'e'),
		'Stored', $1 AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 's' AND NOT attisdropped))))
	FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't' AND c.oid >= 16384`

func (c *catalog) view(ctx context.Context, slotName string, version int, subscribers []subscriber, alsoWatched ...uint32) (*view, error) {
	v := &view{watched: alsoWatched, byName: map[[2]string]*class{}, selections: map[string]selection{}, identities: map[uint32][]identity{}, types: typeCatalog{}}
	return v, c.inOneSnapshot(ctx, func(c *catalog) (err error) {
		var listed struct {
			MayCreate bool
			Classes   map[uint32]*class
		}
		if _, err := c.query(ctx, &listed, classesQuery, version >= generatedSince); err != nil {
			return err
		}
		v.mayCreate, v.classes = listed.MayCreate, listed.Classes
		for _, one := range v.classes {
			v.byName[[2]string{one.Schema, one.Name}] = one
		}
		var names []string
		for _, sub := range subscribers {
			names = append(names, sub.Publication)
		}
		if v.publications, err = c.publications(ctx, version, names, v.classes); err != nil {
			return err
		}
		if err := v.readTables(ctx, c, version, subscribers); err != nil {
			return err
		}
		v.server, err = c.check(ctx, slotName, version, v.watched)
		return err
	})
}

func (v *view) readTables(ctx context.Context, c *catalog, version int, subscribers []subscriber) (err error) {
	selected := map[uint32]bool{}
	for _, oid := range v.watched {
		selected[oid] = true
	}
	for _, sub := range subscribers {
		v.selections[sub.Path] = v.selectTables(sub)
		for _, table := range v.selections[sub.Path].tables {
			selected[table.OID] = true
		}
	}
	v.watched = slices.Collect(maps.Keys(selected))
	if v.relations, err = c.relations(ctx, v.watched...); err != nil {
		return err
	}
	identities, err := c.identities(ctx, version, v.watched)
	if err != nil {
		return err
	}
	for _, id := range identities {
		v.identities[id.Table] = append(v.identities[id.Table], id)
	}
	if err := v.types.load(ctx, c, v.relations); err != nil {
		return err
	}
	for _, t := range v.types {
		if t.Relation != 0 {
			v.watched = append(v.watched, t.Relation)
		}
	}
	return nil
}

func (v *view) selectTables(sub subscriber) (s selection) {
	chosen := map[uint32]*class{}
	for _, name := range sub.Names() {
		if c := v.findTable(name); c != nil {
			chosen[c.OID] = c
		} else {
			s.missing = append(s.missing, name)
		}
	}
	if p := v.publications[sub.Publication]; p != nil && len(sub.Tables) == 0 {
		// For a script of each table, all that the publication has is as much a pattern as *.* is.
		for oid := range p.Tables {
			if c := v.classes[oid]; !sub.HasEachTable() || !sub.Reserves(c.Schema, c.Name) {
				chosen[oid] = c
			}
		}
	}
	for _, c := range v.classes {
		if !sub.HasPattern() {
			break
		}
		// A partition's rows are its parent's.
		switch {
		case !c.isTable() || c.Parent != 0 || c.OfExtension:
		case sub.Takes(c.Schema, c.Name):
			chosen[c.OID] = c
		case chosen[c.OID] == nil && sub.Matches(sub.DefaultSchema, c.Schema, c.Name, nil):
			s.written = append(s.written, c.Schema+"."+c.Name)
		}
	}
	maps.DeleteFunc(chosen, func(_ uint32, c *class) bool { return sub.ExcludesTable(c.Schema, c.Name) })
	s.tables = slices.SortedFunc(maps.Values(chosen), func(a, b *class) int { return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Name, b.Name)) })
	return s
}

const defaultSchema = "public"

func splitName(name string) (schema, table string) {
	if schema, table, qualified := strings.Cut(name, "."); qualified {
		return schema, table
	}
	return defaultSchema, name
}

var identifier = regexp.MustCompile(`"(?:[^"]|"")*"|[^".\s]+`)

// findTable takes a name as it is spelled, or else as SQL would.
func (v *view) findTable(name string) *class {
	if schema, table := splitName(name); v.byName[[2]string{schema, table}] != nil {
		return v.byName[[2]string{schema, table}]
	}
	parts := []string{defaultSchema}
	for _, part := range identifier.FindAllString(name, -1) {
		if part[0] == '"' {
			parts = append(parts, strings.ReplaceAll(part[1:len(part)-1], `""`, `"`))
		} else {
			parts = append(parts, strings.Map(lowerASCII, part))
		}
	}
	if len(parts) < 2 {
		return nil
	}
	return v.byName[[2]string(parts[len(parts)-2:])]
}

func lowerASCII(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}
