package postgres

import (
	"context"
	"fmt"
	"slices"
)

// identity is the replica identity of a table or a partition, and all that Postgres checks it against.
// The server accepts any combination when it is made, and then refuses each UPDATE and DELETE if they do not fit.
type identity struct {
	// Table is the one that was asked about, and Name that of the table or partition that holds the rows.
	Table uint32
	Name  string
	// Full says that an update or a delete carries the whole old row. Otherwise it carries Columns.
	Full    bool
	Columns []string
	// Stored and Virtual are the generated columns.
	Stored, Virtual []string
	// Publications are all that publish its updates or deletes, whoever they belong to.
	Publications []publicationRules
}

func (id identity) isMissing() bool { return !id.Full && id.Columns == nil }

// publicationRules are one publication's settings for a table.
type publicationRules struct {
	Name string
	// Generated says that it has publish_generated_columns = stored.
	Generated bool
	// Listed is its column list, if it has one, and Filtered the columns of its row filter.
	Listed, Filtered []string
}

// identityQuery reads only catalogs, and reads as JSON the fields that older versions lack. %s is a further way to be published.
const identityQuery = `
	WITH RECURSIVE tree AS (
		SELECT oid AS root, oid FROM pg_class WHERE oid = ANY ($1::oid[])
		UNION ALL SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid AND relispartition)
	SELECT coalesce(json_agg(json_build_object('Table', root::bigint, 'Name', l.oid::regclass, 'Full', relreplident = 'f',
		'Columns', (SELECT json_agg(attname ORDER BY attnum) FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
			WHERE indrelid = l.oid AND indimmediate AND indisvalid AND (relreplident = 'd' AND indisprimary OR relreplident = 'i' AND indisreplident)),
		'Stored', (SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = l.oid AND attgenerated = 's' AND NOT attisdropped),
		'Virtual', (SELECT json_agg(attname ORDER BY attnum) FROM pg_attribute WHERE attrelid = l.oid AND attgenerated = 'v' AND NOT attisdropped),
		'Publications', (
			WITH lineage AS (SELECT l.oid AS member, 0 AS height UNION ALL SELECT relid::oid, ordinality FROM pg_partition_ancestors(l.oid) WITH ORDINALITY)
			SELECT json_agg(json_build_object('Name', pubname, 'Generated', to_jsonb(p) ->> 'pubgencols' = 's',
				'Listed', (SELECT json_agg(attname) FROM pg_attribute WHERE attrelid = entry.prrelid AND fields -> 'prattrs' @> to_jsonb(attnum)),
				'Filtered', (SELECT json_agg(attname) FROM pg_attribute WHERE attrelid = entry.prrelid AND strpos(fields ->> 'prqual', ':varattno ' || attnum || ' ') > 0)) ORDER BY pubname)
			FROM pg_publication p LEFT JOIN LATERAL (
				SELECT prrelid, to_jsonb(r) AS fields FROM pg_publication_rel r JOIN lineage ON member = prrelid
				WHERE prpubid = p.oid AND (pubviaroot OR member = l.oid) ORDER BY height DESC LIMIT 1) entry ON true
			WHERE (pubupdate OR pubdelete) AND (puballtables OR EXISTS (SELECT FROM pg_publication_rel JOIN lineage ON member = prrelid WHERE prpubid = p.oid) %s)
		)) ORDER BY l.oid), '[]')
	FROM tree JOIN pg_class l USING (oid) WHERE relkind <> 'p'`

func (c *catalog) identities(ctx context.Context, version int, tables []uint32) (found []identity, err error) {
	bySchema := ""
	if version >= schemasSince {
		bySchema = "OR EXISTS (SELECT FROM pg_publication_namespace JOIN pg_class a ON a.relnamespace = pnnspid JOIN lineage ON member = a.oid WHERE pnpubid = p.oid)"
	}
	_, err = c.query(ctx, &found, fmt.Sprintf(identityQuery, bySchema), tables)
	return found, err
}

// conflict is why Postgres refuses the updates and deletes of a table.
type conflict struct {
	cause, fix string
	// onlyOption says that publish_generated_columns would end it.
	onlyOption bool
}

func publishGenerated(publication string) string {
	return fmt.Sprintf("ALTER PUBLICATION %s SET (publish_generated_columns = stored)", quoteName(publication))
}

// conflictWith follows the server's own rules. It gives nil if they are met.
func (id identity) conflictWith(p publicationRules, version int) *conflict {
	held := func(generated []string) int {
		return slices.IndexFunc(generated, func(name string) bool {
			return version >= generatedSince && (id.Full || slices.Contains(id.Columns, name))
		})
	}
	switch virtual, stored := held(id.Virtual), held(id.Stored); {
	case id.isMissing():
		return &conflict{cause: "it has no primary key or other replica identity", fix: addKey}
	case id.Full && p.Listed != nil:
		return &conflict{
			cause: fmt.Sprintf("the publication %s has a column list for it, which Postgres does not allow with whole old rows", p.Name),
			fix:   "make a primary key its replica identity, or publish it without a column list",
		}
	case p.Listed != nil && !isSubset(id.Columns, p.Listed):
		return &conflict{cause: fmt.Sprintf("the column list of the publication %s leaves out part of its replica identity", p.Name), fix: "add those columns to the list"}
	case !id.Full && !isSubset(p.Filtered, id.Columns):
		return &conflict{cause: fmt.Sprintf("the row filter of the publication %s uses a column outside its replica identity", p.Name), fix: "filter in the script's query instead"}
	case virtual >= 0:
		return &conflict{
			cause: fmt.Sprintf("whole old rows hold the virtual generated column %s, which cannot be published", id.Virtual[virtual]),
			fix:   "make a primary key its replica identity, or replace the column with a STORED one",
		}
	case stored >= 0 && p.Listed == nil && !p.Generated:
		return &conflict{
			cause: fmt.Sprintf("the publication %s leaves out the generated column %s, which the old rows hold", p.Name, id.Stored[stored]),
			fix:   "run " + publishGenerated(p.Name), onlyOption: true,
		}
	}
	return nil
}

// warnOfConflicts reports what breaks the application already, whoever made it so.
func (in *inspection) warnOfConflicts(table *sourceTable) {
	for _, id := range in.identities[table.OID] {
		for _, p := range id.Publications {
			if c := id.conflictWith(p, in.Version); c != nil {
				in.warn("Postgres refuses the application's updates and deletes of %s, because %s; %s", id.Name, c.cause, c.fix)
			}
		}
	}
}

// plannedRules is how the trigger's publication would have a table that it lacks. It is empty if that could bring no conflict.
func (in *inspection) plannedRules(id identity) []publicationRules {
	p := in.publication
	if _, isPublished := p.find(id.Table); isPublished || p != nil && !p.Update && !p.Delete {
		return nil
	}
	// publish_generated_columns is turned on only if that changes nothing that is sent of any table.
	return []publicationRules{{Name: in.Publication, Generated: p == nil || p.Generated || !p.hasStored}}
}

// adviseFullIdentity suggests REPLICA IDENTITY FULL beside another way, but only where the application's updates would go on working.
func (in *inspection) adviseFullIdentity(otherWay string, id identity) string {
	id.Full = true
	first := ""
	for _, p := range slices.Concat(id.Publications, in.plannedRules(id)) {
		switch c := id.conflictWith(p, in.Version); {
		case c == nil:
		case c.onlyOption && p.Name == in.Publication:
			first = c.fix + " and then "
		default:
			return fmt.Sprintf("%s; leave the table's replica identity as it is, because %s", otherWay, c.cause)
		}
	}
	return fmt.Sprintf("%srun ALTER TABLE %s REPLICA IDENTITY FULL, or %s", first, id.Name, otherWay)
}
