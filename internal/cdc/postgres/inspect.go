package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// generatedSince is the first version whose publications list a generated column only if they send it.
const generatedSince = 18

// inspection is what the catalog says of one trigger's tables.
type inspection struct {
	serverVersion int
	publication   *publication
	// tables is empty for a script that is called for whatever the publication has.
	tables []*relation
	// identities cover the tables, or with none all that the publication has.
	identities []identity
	// key is a mirror's, spelled as the catalog does.
	key      []string
	warnings []string
	fault    *diagnostic.Diagnostic
	// copyError is a fault only while a copy is needed.
	copyError *diagnostic.Diagnostic
}

// inspect reads the catalog, and changes nothing. It returns the connection's errors, and puts the trigger's own in the inspection.
func (s *session) inspect(ctx context.Context, sub subscriber) (in inspection, err error) {
	if sub.Broken {
		return inspection{fault: diagnostic.TriggerError.New("the trigger's script has errors").WithFix("`millrace pipeline check` lists them")}, nil
	}
	in.serverVersion = s.server.Version
	if in.publication, err = s.catalog.publication(ctx, sub.Publication); err != nil {
		return in, err
	}
	if err = s.findTables(ctx, sub, &in); err == nil {
		err = in.check(sub)
	}
	if errors.As(err, &in.fault) {
		err = nil
	}
	return in, err
}

func tablesFault(fix, format string, args ...any) *diagnostic.Diagnostic {
	return diagnostic.TriggerError.Errorf(format, args...).WithField("tables").WithFix(fix)
}

func (s *session) findTables(ctx context.Context, sub subscriber, in *inspection) error {
	var oids []uint32
	for _, name := range sub.Tables {
		oid, err := s.catalog.findTable(ctx, name)
		switch refusal, refused := errors.AsType[*pgconn.PgError](err); {
		case refused && (strings.HasPrefix(refusal.Code, "42") || refusal.Code == "0A000"):
			return tablesFault("write it as <schema>.<table>, in a schema that the user may use", "%s cannot be found: %s", name, refusal.Message)
		case err != nil:
			return err
		case oid == 0:
			return tablesFault("correct the name, or make the table", "the database %s has no table %s", s.server.Database, name)
		case !slices.Contains(oids, oid):
			oids = append(oids, oid)
		}
	}
	switch {
	case len(oids) > 0:
	case in.publication == nil:
		return diagnostic.TriggerError.Errorf("the database %s has no publication %s", s.server.Database, sub.Publication).WithField("publication_name").
			WithFix("add tables: [public.<table>] to the trigger file, and it is made")
	default:
		for _, t := range in.publication.Tables {
			oids = append(oids, t.OID)
		}
	}
	if len(oids) != 1 && (sub.OneTable || sub.Mirror != nil) {
		return tablesFault("name one, as in tables: [public.orders], and give each other table a trigger and a script of its own; they can share the slot",
			"trigger_events is one table, but this trigger has %d", len(oids))
	}
	var err error
	if in.identities, err = s.catalog.identities(ctx, in.serverVersion, oids); err != nil || sub.PerMessage && len(sub.Tables) == 0 {
		return err
	}
	for _, oid := range oids {
		table, err := s.catalog.relation(ctx, oid)
		if err != nil {
			return err
		} else if table == nil {
			return errChanged
		}
		in.tables = append(in.tables, table)
	}
	return nil
}

func (in *inspection) warn(format string, args ...any) {
	in.warnings = append(in.warnings, fmt.Sprintf(format, args...))
}

func (in *inspection) check(sub subscriber) error {
	in.warnOfConflicts()
	for _, table := range in.tables {
		if _, isPublished := in.publication.find(table.OID); !isPublished {
			if err := in.checkPublishable(sub, table); err != nil {
				return err
			}
		}
		sent := in.publishedColumns(table)
		if !sub.PerMessage && slices.ContainsFunc(sent, func(a attribute) bool { return !a.Readable }) {
			in.copyError = tablesFault(fmt.Sprintf("run GRANT SELECT ON %s TO <user>, and give the user BYPASSRLS if the table has row security", table.sql()),
				"the resource's user cannot read all of %s, and so cannot copy it", table)
		}
		for _, a := range table.Attributes {
			if a.Generated && !slices.Contains(sent, a) {
				in.warn("%s.%s is left out, because the server does not send that generated column; compute it in the query", table, a.Name)
			}
		}
	}
	if sub.Mirror == nil {
		return nil
	}
	if err := in.checkOperations(sub.Publication); err != nil {
		return err
	}
	return in.checkMirror(sub, in.tables[0])
}

// publishedColumns is the one list of columns, for the copy and the stream.
func (in *inspection) publishedColumns(table *relation) []attribute {
	entry, isPublished := in.publication.find(table.OID)
	return slices.DeleteFunc(slices.Clone(table.Attributes), func(a attribute) bool {
		if !isPublished && in.serverVersion >= generatedSince {
			return false // The table is inspected again once it is published.
		}
		return entry.Columns != nil && !slices.Contains(entry.Columns, a.Name) || a.Generated && (in.serverVersion < generatedSince || entry.Columns == nil)
	})
}

// checkPublishable comes before a table is published, since the server then refuses updates of one whose identity does not fit.
func (in *inspection) checkPublishable(sub subscriber, table *relation) error {
	if table.Kind != "r" && !table.partitioned() {
		return tablesFault("name the tables that hold its rows", "%s is not a table", table)
	}
	if table.partitioned() && in.publication != nil && !in.publication.ViaRoot {
		return tablesFault(fmt.Sprintf("run ALTER PUBLICATION %s SET (publish_via_partition_root = true), or name another publication", quoteName(sub.Publication)),
			"%s is partitioned, and the publication %s sends changes under the names of partitions", table, sub.Publication)
	}
	for _, id := range in.identitiesOf(table) {
		for _, p := range in.plannedRules(sub.Publication, id) {
			switch c := id.conflictWith(p, in.serverVersion); {
			case c == nil:
			case !id.Full && id.Columns == nil:
				return tablesFault(in.adviseFullIdentity(c.fix, sub.Publication, id),
					"%s has no primary key or other replica identity, so publishing it would make the application's updates and deletes fail", id.Name)
			default:
				if c.onlyOption {
					c.fix = "name a publication that does not exist yet, and it is made to fit"
				}
				return tablesFault(c.fix, "publishing %s would make the application's updates and deletes fail, because %s", id.Name, c.cause)
			}
		}
	}
	return nil
}

func (in *inspection) checkOperations(name string) error {
	switch p := in.publication; {
	case p == nil:
	case !p.Insert || !p.Update:
		// Publishing more in this one would break the updates of any of its tables whose identity does not fit.
		return diagnostic.TriggerError.Errorf("the publication %s leaves out inserts or updates, which a key= table needs", name).WithField("publication_name").
			WithFix("name a publication that does not exist yet, list the table under tables, and it is made")
	case !p.Delete || !p.Truncate:
		in.warn("the publication %s leaves out deletes or truncates, so the lake keeps the rows that those remove", name)
	}
	return nil
}

func (in *inspection) checkMirror(sub subscriber, table *relation) error {
	m, sent := sub.Mirror, in.publishedColumns(table)
	for _, name := range m.Key {
		i := slices.IndexFunc(sent, func(a attribute) bool { return strings.EqualFold(a.Name, name) })
		if i < 0 {
			return tablesFault("correct key= on the script's materialize line", "the key column %q is not among those that the server sends of %s", name, table)
		}
		in.key = append(in.key, sent[i].Name)
	}
	key := strings.Join(in.key, ",")
	if !slices.ContainsFunc(table.Unique, func(unique []string) bool { return isSubset(unique, in.key) }) {
		fix := "give the table a primary key that is not deferrable, or keep the change log with append"
		if len(table.Unique) > 0 {
			fix = "use key=" + strings.Join(table.Unique[0], ",")
		}
		return tablesFault(fix, "no primary key or unique index on NOT NULL columns makes key=%s unique in %s", key, table)
	}
	for _, id := range in.identitiesOf(table) {
		if id.Full {
			continue
		}
		if !isSubset(in.key, id.Columns) {
			return tablesFault(in.adviseFullIdentity("use its primary key", sub.Publication, id), "the server does not send key=%s with the updates and deletes of %s", key, id.Name)
		}
		for _, a := range sent {
			if a.Toastable && !slices.Contains(in.key, a.Name) && slices.ContainsFunc(m.Computed, func(name string) bool { return strings.EqualFold(name, a.Name) }) {
				return tablesFault(in.adviseFullIdentity("compute it in a second node", sub.Publication, id),
					"the query computes from %s.%s, which may be large, and the server leaves a TOAST value out of an update that does not change it", table, a.Name)
			}
		}
		if m.Filtered && slices.ContainsFunc(sent, func(a attribute) bool { return a.Toastable }) {
			in.warn("a row that an update brings into the query's filter comes without its TOAST values, and would block the trigger; %s",
				in.adviseFullIdentity("filter in a second node", sub.Publication, id))
			break
		}
	}
	return nil
}

func isSubset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(name string) bool { return !slices.Contains(all, name) })
}

// signature is equal for inspections from which a session would go on in the same way.
func (in inspection) signature(sub subscriber) string {
	facts := []any{in.fault, in.copyError, in.publication != nil}
	for _, table := range in.tables {
		if sub.Mirror != nil || sub.OneTable || len(sub.Tables) > 0 {
			facts = append(facts, table.OID, in.entry(table))
		}
		if in.entry(table) == "" {
			facts = append(facts, table.Rights, in.publication != nil && in.publication.Owned)
		}
		if sub.Mirror != nil {
			facts = append(facts, table.partitions())
		}
	}
	return cdc.Digest(facts)
}

func (in inspection) entry(table *relation) string {
	entry, _ := in.publication.find(table.OID)
	return entry.Entry
}

func (r *relation) partitions() (oids []uint32) {
	for _, l := range r.Leaves {
		if l.OID != r.OID {
			oids = append(oids, l.OID)
		}
	}
	return oids
}
