package intake

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

// schemaGroups gives, for each schema among some files: their paths, and whether it has a decimal that DuckDB
// misreads, or an instant in nanoseconds, which DuckDB cuts to microseconds.
const schemaGroups = `
	SELECT CAST(to_json({Paths: list(file_name ORDER BY file_name), Suspect: bool_or(suspect)}) AS VARCHAR) FROM (
		SELECT file_name, list((name, num_children, duckdb_type, logical_type) ORDER BY column_id) AS columns,
			coalesce(bool_or(precision > 38 OR logical_type LIKE 'TimestampType(isAdjustedToUTC=1%%NanoSeconds%%'), false) AS suspect
		FROM %s GROUP BY file_name
	) GROUP BY columns ORDER BY min(file_name)`

// planParquet has DuckDB match the files' columns by name, where it would take the first file's, and refuses what it would change.
func (r *reading) planParquet(ctx context.Context) (string, error) {
	if r.options.has("schema", "encryption_config") {
		return "", errLeftAlone
	}
	listed, err := r.Texts(ctx, fmt.Sprintf(schemaGroups, callSQL("parquet_schema", pathsOf(r.sources), nil)))
	byPath, refusals, groups, firsts := map[string]*source{}, map[string]string{}, make([][]*source, len(listed)), []*source{}
	for _, s := range r.sources {
		byPath[filepath.Clean(s.Path)] = s
	}
	for i, text := range listed {
		var group struct {
			Paths   []string
			Suspect bool
		}
		err = cmp.Or(err, json.Unmarshal([]byte(text), &group))
		for _, path := range group.Paths {
			file := byPath[filepath.Clean(path)]
			if groups[i] = append(groups[i], file); file == nil {
				return "", errLeftAlone
			} else if group.Suspect && err == nil {
				err = r.withLocal(file.File, func(local *io.SectionReader) error { return findMisread(file.Name, local, refusals) })
			}
		}
		firsts = append(firsts, groups[i][0])
	}
	if err != nil {
		return "", err
	} else if len(groups) > 1 && !r.options.has("union_by_name") {
		r.options["union_by_name"] = true
		firsts[1].note("its columns differ from those of %s, so the files' columns were matched by name, each in a type that holds them all", firsts[0].Name)
	}
	described, err := r.Describe(ctx, r.ownColumns(firsts...))
	columns := make([]*Column, len(described))
	for i, column := range described {
		columns[i] = columnOf(column.Name, sqltype.Parse(column.Type))
	}
	if err == nil {
		err = r.findTargets(ctx, columns, nil)
	}
	for i := 0; err == nil && i < len(groups) && len(groups) > 1 && !r.options.is("union_by_name", false); i++ {
		err = r.findChanged(ctx, groups[i], described, refusals)
	}
	// A query that does not use such a column is not refused.
	var replaced []string
	for i, column := range described {
		name := sqltext.QuoteName(column.Name)
		if refusal := refusals[strings.ToLower(column.Name)]; refusal != "" {
			replaced = append(replaced, fmt.Sprintf("CASE WHEN %s IS NULL THEN %[1]s ELSE error(%s) END AS %[1]s", name, sqlOf(refusal)))
		} else if t := columns[i].Target; column.Type == `"NULL"` && t.Type.Name != "" {
			replaced = append(replaced, fmt.Sprintf("CAST(NULL AS %s) AS %s", t.Type.Text, name))
		}
	}
	if err != nil || replaced == nil && len(r.options) == len(r.call.options) {
		return "", err
	}
	return r.tableSQL(readParquet, pathsOf(r.sources), replaced)
}

// ownColumns is a read of files without the columns of their folders.
func (r *reading) ownColumns(files ...*source) string {
	o := options{"hive_partitioning": false, "union_by_name": r.options.is("union_by_name", true), "binary_as_string": r.options.is("binary_as_string", true)}
	return callSQL(readParquet, pathsOf(files), o)
}

func columnOf(name string, t sqltype.Type) *Column {
	c := &Column{Name: name}
	for _, field := range t.Fields {
		switch t.Name {
		case sqltype.List:
			c.Element = columnOf(name, field.Type)
		case sqltype.Struct:
			c.Fields = append(c.Fields, columnOf(field.Name, field.Type))
		}
	}
	return c
}

// findChanged notes the columns of some files of one schema whose values change in the types that all the files share.
func (r *reading) findChanged(ctx context.Context, files []*source, shared []lake.Column, refusals map[string]string) error {
	own, err := r.Describe(ctx, r.ownColumns(files[0]))
	for _, column := range own {
		i := slices.IndexFunc(shared, func(c lake.Column) bool { return strings.EqualFold(c.Name, column.Name) })
		if i < 0 || shared[i].Type == column.Type || column.Type == `"NULL"` {
			continue
		}
		name := sqltext.QuoteName(column.Name)
		changes := fmt.Sprintf("TRY_CAST(TRY_CAST(%s AS %s) AS %s) IS DISTINCT FROM %[1]s", name, shared[i].Type, column.Type)
		if classOf(sqltype.Parse(column.Type)) != classOf(sqltype.Parse(shared[i].Type)) {
			changes = name + " IS NOT NULL"
		}
		found, err := r.Texts(ctx, fmt.Sprintf("SELECT CAST(%s AS VARCHAR) FROM %s WHERE %s LIMIT 1", name, r.ownColumns(files...), changes))
		if err != nil {
			return err
		}
		if len(found) > 0 {
			refusals[strings.ToLower(column.Name)] = fmt.Sprintf("the column %q is %s in %s, but other files make it %s, which would change the value %.40s; read the files apart, and cast it in each",
				column.Name, column.Type, files[0].Name, shared[i].Type, found[0])
		}
	}
	return err
}

// findMisread notes the columns of a file whose values DuckDB does not read as they are stored.
func findMisread(file string, local *io.SectionReader, refusals map[string]string) error {
	opened, err := parquet.OpenFile(local, local.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return err
	}
	for columns := slices.Clone(opened.Root().Columns()); len(columns) > 0 && err == nil; columns = append(columns[1:], columns[0].Columns()...) {
		column, misread, refusal := columns[0], false, ""
		if !column.Leaf() || column.Type().LogicalType() == nil {
			continue
		}
		switch logical := column.Type().LogicalType().Value.(type) {
		case *format.DecimalType:
			misread = logical.Precision > decimalDigits
			refusal = fmt.Sprintf("has %d digits, and DuckDB misreads a decimal of more than %d; write it with fewer, or as text", logical.Precision, decimalDigits)
		case *format.TimestampType:
			if logical.IsAdjustedToUTC && logical.Unit.Value.Duration() == time.Nanosecond {
				misread, err = hasNanoseconds(column)
			}
			refusal = "has nanoseconds, and DuckDB cuts an instant with a time zone to microseconds; write it with no zone, or in microseconds"
		}
		if name := column.Path()[0]; misread {
			refusals[strings.ToLower(name)] = fmt.Sprintf("the column %q of %s %s; or leave it out with EXCLUDE", name, file, refusal)
		}
	}
	return err
}

func hasNanoseconds(column *parquet.Column) (bool, error) {
	pages := column.Pages()
	defer pages.Close()
	for {
		page, err := pages.ReadPage()
		if errors.Is(err, io.EOF) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		values := make([]parquet.Value, page.NumValues())
		if _, err := page.Values().ReadValues(values); err != nil && !errors.Is(err, io.EOF) {
			return false, err
		} else if slices.ContainsFunc(values, func(v parquet.Value) bool { return v.Int64()%1000 != 0 }) {
			return true, nil
		}
	}
}
