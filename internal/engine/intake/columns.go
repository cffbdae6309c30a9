package intake

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

// findTargets learns the type that each of the files' columns has already: the one that the call declares, or else its table's.
func (r *reading) findTargets(ctx context.Context, columns []*Column, declared map[int]string) error {
	types, err := r.parseTypes(ctx, declared)
	if err != nil {
		return err
	}
	folders, err := r.folderColumns(columns)
	if err != nil {
		return err
	}
	if r.Columns = slices.Clone(columns); r.filenameColumn() != "" {
		r.Columns = append(r.Columns, &Column{Name: r.filenameColumn()})
	}
	for _, key := range slices.Sorted(maps.Keys(folders)) {
		r.Columns = append(r.Columns, &Column{Name: key, Declared: r.options.has("hive_types")})
	}
	if r.Targets != nil {
		if err := r.Targets(ctx, r.Columns); err != nil {
			return err
		}
	}
	for i, t := range types {
		columns[i].Declared, columns[i].Target = true, Target{Type: t, Fixed: true}
	}
	// DuckDB guesses the types of folders' values well enough, unless they are text that looks like numbers.
	var texts structure
	for _, c := range r.Columns[len(r.Columns)-len(folders):] {
		if c.Target.Type.Name == "VARCHAR" || c.Target.Type.Name == "" && folders[c.Name].any(padded|code) {
			texts = append(texts, member{c.Name, "VARCHAR"})
		}
	}
	if texts != nil && !r.options.has("hive_types") {
		r.options["hive_types"] = texts
	}
	return nil
}

// parseTypes has DuckDB spell the types that a script names, which stay text in its SQL.
func (r *reading) parseTypes(ctx context.Context, named map[int]string) (map[int]sqltype.Type, error) {
	if len(named) == 0 {
		return nil, nil
	}
	structure, _ := json.Marshal(named) // It holds only text.
	described, err := r.Describe(ctx, fmt.Sprintf("(SELECT unnest(json_transform('{}', %s)))", sqlOf(string(structure))))
	if err != nil {
		return nil, cmp.Or(ctx.Err(), errLeftAlone) // DuckDB says what is wrong with the call.
	}
	types := map[int]sqltype.Type{}
	for _, column := range described {
		i, _ := strconv.Atoi(column.Name)
		types[i] = sqltype.Parse(column.Type)
	}
	return types, nil
}

// folderColumns gives the columns that DuckDB makes of key=value folders. It keeps one from replacing a column of the files.
func (r *reading) folderColumns(columns []*Column) (map[string]values, error) {
	if r.options.isOff("hive_partitioning") || r.call.function == readXLSX {
		return nil, nil
	}
	found, counts := map[string]values{}, map[string]int{}
	for _, file := range r.files {
		folders := strings.Split(file.Path, "/")
		for _, folder := range folders[:len(folders)-1] {
			if key, value, is := strings.Cut(folder, "="); is && key != "" && !strings.Contains(value, "=") {
				seen := found[key]
				seen.add(classify([]byte(value)))
				found[key], counts[key] = seen, counts[key]+1
			}
		}
	}
	var own []string
	for _, key := range slices.Sorted(maps.Keys(found)) {
		if counts[key] < len(r.files) {
			return nil, nil // DuckDB takes none unless every file has them all.
		}
		if slices.ContainsFunc(columns, func(c *Column) bool { return strings.EqualFold(c.Name, key) }) {
			own = append(own, key)
			delete(found, key)
		}
	}
	switch {
	case own == nil || r.options.has("hive_partitioning", "hive_types"):
		return found, nil
	case len(found) > 0:
		return nil, r.files[0].failure("pass hive_partitioning = false to keep the file's values, or hive_partitioning = true to take the folders'",
			"has a column %q, and lies in a folder that gives one of that name", own[0])
	}
	r.options["hive_partitioning"] = false
	r.note(r.files[0], "the column %q has the file's own values, not its folder's; hive_partitioning = true takes those", own[0])
	return nil, nil
}
