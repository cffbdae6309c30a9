package intake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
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

// schemaGroups gives, for each schema among some files: its files, and whether it has a decimal that DuckDB
// misreads, or an instant in nanoseconds, which DuckDB cuts to microseconds.
const schemaGroups = `
	SELECT CAST(to_json({Paths: list(file_name), Suspect: bool_or(suspect)}) AS VARCHAR) FROM (
		SELECT file_name, list((name, num_children, duckdb_type, logical_type) ORDER BY column_id) AS columns,
			coalesce(bool_or(precision > 38 OR logical_type LIKE 'TimestampType(isAdjustedToUTC=1%%NanoSeconds%%'), false) AS suspect
		FROM parquet_schema(%s) GROUP BY file_name
	) GROUP BY columns ORDER BY min(file_name)`

// planParquet has DuckDB match the files' columns by name, where it would take the first file's, and refuses what it would change.
func (r *reading) planParquet(ctx context.Context) (string, error) {
	if r.options.has("schema", "encryption_config") {
		return "", errLeftAlone
	}
	listed, err := r.Texts(ctx, fmt.Sprintf(schemaGroups, sqlOf(pathsOf(r.files))))
	if err != nil {
		return "", err
	}
	byPath := map[string]File{}
	for _, file := range r.files {
		byPath[filepath.Clean(file.Path)] = file
	}
	groups, refusals := make([][]File, len(listed)), map[string]string{}
	for i, text := range listed {
		var group struct {
			Paths   []string
			Suspect bool
		}
		err := json.Unmarshal([]byte(text), &group)
		for _, path := range slices.Sorted(slices.Values(group.Paths)) {
			file, known := byPath[filepath.Clean(path)]
			if !known {
				return "", errLeftAlone
			}
			if groups[i] = append(groups[i], file); group.Suspect && err == nil {
				err = r.findMisread(ctx, file, refusals)
			}
		}
		if err != nil {
			return "", err
		}
	}
	if len(groups) > 1 && !r.options.has("union_by_name") {
		r.options["union_by_name"] = true
		r.note(groups[1][0], "its columns differ from those of %s, so the files' columns were matched by name, each in a type that holds them all", groups[0][0].Name)
	}
	described, err := r.describeParquet(ctx, groups)
	if err != nil {
		return "", err
	}
	columns := make([]*Column, len(described))
	for i, column := range described {
		columns[i] = columnOf(column.Name, sqltype.Parse(column.Type))
	}
	if err := r.findTargets(ctx, columns, nil); err != nil {
		return "", err
	}
	for i := 0; i < len(groups) && len(groups) > 1 && !r.options.isOff("union_by_name"); i++ {
		if err := r.findChanged(ctx, groups[i], described, refusals); err != nil {
			return "", err
		}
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
	if replaced == nil && len(r.options) == len(r.call.options) {
		return "", nil
	}
	return r.tableSQL(readParquet, replaced)
}

// describeParquet gives the files' own columns, from one file of each schema.
func (r *reading) describeParquet(ctx context.Context, groups [][]File) ([]lake.Column, error) {
	var files []File
	for _, group := range groups {
		files = append(files, group[0])
	}
	o := options{"hive_partitioning": false, "union_by_name": r.options.isOn("union_by_name"), "binary_as_string": r.options.isOn("binary_as_string")}
	return r.Describe(ctx, callSQL(readParquet, files, o))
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
func (r *reading) findChanged(ctx context.Context, files []File, shared []lake.Column, refusals map[string]string) error {
	own, err := r.describeParquet(ctx, [][]File{files})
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
		found, err := r.Texts(ctx, fmt.Sprintf("SELECT CAST(%s AS VARCHAR) FROM %s WHERE %s LIMIT 1", name, callSQL(readParquet, files, options{"hive_partitioning": false}), changes))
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
func (r *reading) findMisread(ctx context.Context, file File, refusals map[string]string) error {
	local, err := r.onDisk(ctx, file)
	if err != nil {
		return unreadable(file, err)
	}
	defer local.Close()
	size, err := local.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	opened, err := parquet.OpenFile(local, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return unreadable(file, err)
	}
	for columns := slices.Clone(opened.Root().Columns()); len(columns) > 0; columns = append(columns[1:], columns[0].Columns()...) {
		column, refusal := columns[0], ""
		if !column.Leaf() || column.Type().LogicalType() == nil {
			continue
		}
		switch logical := column.Type().LogicalType().Value.(type) {
		case *format.DecimalType:
			if logical.Precision > decimalDigits {
				refusal = fmt.Sprintf("has %d digits, and DuckDB misreads a decimal of more than %d; write it with fewer, or as text", logical.Precision, decimalDigits)
			}
		case *format.TimestampType:
			if logical.IsAdjustedToUTC && logical.Unit.Value.Duration() == time.Nanosecond {
				if finer, err := hasNanoseconds(column); err != nil {
					return unreadable(file, err)
				} else if finer {
					refusal = "has nanoseconds, and DuckDB cuts an instant with a time zone to microseconds; write it with no zone, or in microseconds"
				}
			}
		}
		if name := column.Path()[0]; refusal != "" {
			refusals[strings.ToLower(name)] = fmt.Sprintf("the column %q of %s %s; or leave it out with EXCLUDE", name, file.Name, refusal)
		}
	}
	return nil
}

func hasNanoseconds(column *parquet.Column) (bool, error) {
	pages, batch := column.Pages(), make([]parquet.Value, 1024)
	defer pages.Close()
	for {
		page, err := pages.ReadPage()
		if errors.Is(err, io.EOF) {
			return false, nil
		} else if err != nil {
			return false, err
		}
		for reader, n := page.Values(), 0; err == nil; {
			if n, err = reader.ReadValues(batch); slices.ContainsFunc(batch[:n], func(v parquet.Value) bool { return v.Int64()%1000 != 0 }) {
				return true, nil
			}
		}
		if parquet.Release(page); !errors.Is(err, io.EOF) {
			return false, err
		}
	}
}

// onDisk opens a file that is read from its end, which a download cannot be.
func (r *reading) onDisk(ctx context.Context, file File) (*os.File, error) {
	raw, err := openRaw(file)
	if local, is := raw.(*os.File); is || err != nil {
		return local, err
	}
	defer raw.Close()
	path, err := r.placeFor(file)
	if err != nil {
		return nil, err
	}
	local, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(local, interruptible{ctx, raw}); err != nil {
		return nil, errors.Join(err, local.Close())
	}
	return local, os.Remove(path)
}
