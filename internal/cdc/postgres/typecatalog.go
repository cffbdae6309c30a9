package postgres

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
)

// typeCatalog holds some types, and all that they are made of.
type typeCatalog map[uint32]dataType

type dataType struct {
	Name string
	// Base, Modifier and Dimensions are a domain's, and Element is an array's.
	Base, Element uint32
	Modifier      int32
	Dimensions    int
	// Scale is that of money, which goes by the server's lc_monetary.
	Scale int
	// Parts are the types within it, of whatever kind it is.
	Parts []uint32
	// Relation and Fields are a composite's, and Labels are an enum's values by oid.
	Relation uint32
	Fields   []int
	Labels   map[uint32]string
}

const typesQuery = `
	WITH RECURSIVE used (oid, whole) AS (
		SELECT unnest($1::oid[]), 0::oid
		UNION SELECT part, t.oid FROM used JOIN pg_type t USING (oid), LATERAL (
			SELECT typbasetype UNION ALL SELECT typelem
			UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped
			UNION ALL SELECT rngsubtype FROM pg_range r WHERE typtype IN ('r', 'm') AND t.oid::text IN (rngtypid::text, to_jsonb(r) ->> 'rngmultitypid')) AS parts (part)
		WHERE part <> 0)
	SELECT json_object_agg(t.oid, json_build_object('Name', typname, 'Base', typbasetype::bigint, 'Modifier', typtypmod, 'Dimensions', typndims,
		'Element', CASE WHEN typinput = 'array_in'::regproc AND typdelim = ',' THEN typelem::bigint END, 'Relation', typrelid::bigint,
		'Scale', scale(0::money::numeric), 'Parts', (SELECT json_agg(used.oid::bigint) FROM used WHERE whole = t.oid),
		'Fields', (SELECT json_agg(attnum ORDER BY attnum) FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped),
		'Labels', (SELECT json_object_agg(e.oid, enumlabel) FROM pg_enum e WHERE enumtypid = t.oid)))
	FROM pg_type t WHERE t.oid IN (SELECT oid FROM used) HAVING count(*) > 0`

// load reads the types of the tables' columns, and some more.
func (types typeCatalog) load(ctx context.Context, c *catalog, tables map[uint32]*relation, more ...uint32) error {
	for _, table := range tables {
		for _, a := range table.Attributes {
			more = append(more, a.Type)
		}
	}
	slices.Sort(more)
	var found typeCatalog
	_, err := c.query(ctx, &found, typesQuery, slices.Compact(more))
	maps.Copy(types, found)
	return err
}

// column gives a column with its DuckDB type.
func (types typeCatalog) column(a attribute) cdc.Column {
	return cdc.Column{Name: a.Name, Type: types.typeOf(a.Type, a.Modifier, a.Dimensions)}
}

// typeOf sees through domains.
func (types typeCatalog) typeOf(oid uint32, modifier int32, dimensions int) string {
	switch kind, t := scalarType(oid, modifier), types[oid]; {
	case oid == moneyOID:
		return cdc.Money(t.Scale)
	case kind != text:
		return kind
	case t.Base != 0:
		return types.typeOf(t.Base, t.Modifier, t.Dimensions)
	case t.Element == 0 || dimensions > 1:
		return text
	}
	if element := types.typeOf(types[oid].Element, modifier, 0); !strings.HasSuffix(element, "[]") {
		return element + "[]"
	}
	return text + "[]"
}

// spelling is what the text of a type's values depends on, and DDL can change with no write of a row.
type spelling struct {
	Labels map[uint32]string `json:"labels,omitempty"`
	Fields []int             `json:"fields,omitempty"`
}

// spellings gives those of the enums and composites within some columns, by type.
func (types typeCatalog) spellings(columns []attribute) map[uint32]spelling {
	found := map[uint32]spelling{}
	var visit func(oid uint32)
	visit = func(oid uint32) {
		t := types[oid]
		if t.Labels != nil || t.Relation != 0 {
			found[oid] = spelling{t.Labels, t.Fields}
		}
		for _, part := range t.Parts {
			visit(part)
		}
	}
	for _, a := range columns {
		visit(a.Type)
	}
	return found
}

// respelled says how the text of stored values has changed, if it has.
func (types typeCatalog) respelled(before, now map[uint32]spelling) string {
	for _, oid := range slices.Sorted(maps.Keys(now)) {
		was, known := before[oid]
		if known && !slices.Equal(was.Fields, now[oid].Fields) {
			return fmt.Sprintf("an attribute of the type %s has been added or dropped", types[oid].Name)
		}
		for _, value := range slices.Sorted(maps.Keys(was.Labels)) {
			if label := now[oid].Labels[value]; label != was.Labels[value] {
				return fmt.Sprintf("the value %q of the enum %s has been renamed to %q", was.Labels[value], types[oid].Name, label)
			}
		}
	}
	return ""
}

// labels gives the values of an enum, or of the enum that a domain or an array is of. It is nil for any other type.
func (types typeCatalog) labels(oid uint32) map[string]bool {
	t := types[oid]
	if inner := max(t.Base, t.Element); inner != 0 {
		return types.labels(inner)
	} else if t.Labels == nil {
		return nil
	}
	labels := map[string]bool{}
	for _, label := range t.Labels {
		labels[label] = true
	}
	return labels
}

// isArray sees through domains.
func (types typeCatalog) isArray(oid uint32) bool {
	t := types[oid]
	return t.Element != 0 || t.Base != 0 && types.isArray(t.Base)
}
