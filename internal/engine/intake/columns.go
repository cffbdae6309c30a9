package intake

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

// Column is a column of a read, or a part of one.
type Column struct {
	Name string
	// Fields are those of a struct, and Element is that of a list.
	Fields  []*Column
	Element *Column
	// Declared says that the call gives the type. Respelled says that a cast of the type that was guessed would not give the file's text back.
	Declared, Respelled bool
	// SortsAsText says that it has numbers or dates, and is text only because the script makes text of it.
	SortsAsText bool
	// Type is the one in which a column of CSV, JSON or Excel is read. It is empty for text that is so only for lack of values.
	Type string
	// Target is for Inspector.Targets to set.
	Target Target
}

// Target is what a script does with a column's values.
type Target struct {
	// Type is that of the table's column that gets them, if there is one.
	Type sqltype.Type
	// Fixed says that the type never widens, and Replaced that the write may give the column another.
	Fixed, Replaced bool
	// AsText says that the script makes text of them, and AsJSON that it makes JSON.
	AsText, AsJSON bool
	// MatchesText says that the script looks for them in a table's text column.
	MatchesText bool
	// Key says that they tell the table's rows apart.
	Key bool
	// Retypable says that the type is text only because of the files that the write replaces.
	Retypable bool
	// Earlier is the type in which the last write read them. It stands in for Type if there are no values, or if they are Computed with or compared.
	Earlier  sqltype.Type
	Computed bool
	// Cast is the type to which the script casts them, unless it needs them as they are written too.
	Cast sqltype.Type
}

// Each visits the column, and each part of it at any depth.
func (c *Column) Each(visit func(*Column)) {
	if c == nil {
		return
	}
	visit(c)
	for _, part := range append(slices.Clip(c.Fields), c.Element) {
		part.Each(visit)
	}
}

// findTargets learns the type that each of the files' columns has already: the one that the call declares at its index, or else its table's.
func (r *reading) findTargets(ctx context.Context, columns []*Column, declared map[int]string) error {
	folders, err := r.folderColumns(columns)
	if r.Columns = slices.Clone(columns); r.filenameColumn() != "" {
		r.Columns = append(r.Columns, &Column{Name: r.filenameColumn()})
	}
	for _, key := range slices.Sorted(maps.Keys(folders)) {
		r.Columns = append(r.Columns, &Column{Name: key, Declared: r.options.has("hive_types")})
	}
	if err == nil {
		err = r.Targets(ctx, r.Columns)
	}
	// DuckDB guesses the types of folders' values well enough, unless they are text that looks like numbers.
	for _, c := range r.Columns[len(r.Columns)-len(folders):] {
		if texts, _ := r.options["hive_types"].(structure); !c.Declared && (c.Target.Type.Name == "VARCHAR" || c.Target.Type.Name == "" && folders[c.Name].all().any(padded|code)) {
			r.options["hive_types"] = append(texts, c.Name, "VARCHAR")
		}
	}
	if err != nil || len(declared) == 0 {
		return err
	}
	// DuckDB spells the types that the script names, which stay text in its SQL.
	types, _ := json.Marshal(declared) // It holds only text.
	described, err := r.Describe(ctx, fmt.Sprintf("(SELECT unnest(json_transform('{}', %s)))", sqlOf(string(types))))
	if err != nil {
		return cmp.Or(ctx.Err(), errLeftAlone) // DuckDB says what is wrong with the call.
	}
	for _, column := range described {
		i, _ := strconv.Atoi(column.Name)
		columns[i].Declared, columns[i].Target = true, Target{Type: sqltype.Parse(column.Type), Fixed: true}
	}
	return nil
}

// folders gives the key=value folders of a file's path, which DuckDB turns into columns.
func (f File) folders() []string {
	return slices.DeleteFunc(strings.Split(path.Dir(f.Path), "/"), func(folder string) bool { return strings.Count(folder, "=") != 1 || folder[0] == '=' })
}

// folderColumns gives the values of the columns that folders make. It keeps one from replacing a column of the files.
func (r *reading) folderColumns(columns []*Column) (map[string]profile, error) {
	found, first := map[string]profile{}, r.sources[0]
	for _, s := range r.sources {
		for _, folder := range s.folders() {
			key, value, _ := strings.Cut(folder, "=")
			p := found[key]
			p.add(classify(value), 1, example{})
			found[key] = p
		}
	}
	own := ""
	for _, key := range slices.Sorted(maps.Keys(found)) {
		// DuckDB takes none unless every file has them all.
		if found[key].all().count < len(r.sources) || r.options.is("hive_partitioning", false) || r.call.function == readXLSX {
			return nil, nil
		} else if slices.ContainsFunc(columns, func(c *Column) bool { return strings.EqualFold(c.Name, key) }) {
			own = key
			delete(found, key)
		}
	}
	switch {
	case own == "" || r.options.has("hive_partitioning", "hive_types"):
		return found, nil
	case len(found) > 0:
		return nil, first.failure("pass hive_partitioning = false to keep the file's values, or hive_partitioning = true to take the folders'",
			"has a column %q, and lies in a folder that gives one of that name", own)
	}
	r.options["hive_partitioning"] = false
	first.note("the column %q has the file's own values, not its folder's; hive_partitioning = true takes those", own)
	return nil, nil
}
