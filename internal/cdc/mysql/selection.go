package mysql

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
)

var (
	systemDatabases = []string{"information_schema", "mysql", "performance_schema", "sys"}
	// shadowTable matches those that gh-ost and pt-online-schema-change fill and then swap in or drop.
	shadowTable = regexp.MustCompile(`^_.+_(gho|ghc|ghk|del|new|old)$`)
)

// selects reports whether the trigger would follow a table of this name.
func (s *source) selects(name tableName) bool {
	if !slices.Contains(systemDatabases, name.Schema) && !shadowTable.MatchString(name.Name) {
		return s.trigger.Selects(name.Schema, name.Name)
	}
	return slices.ContainsFunc(s.trigger.Names(), func(entry string) bool { return s.names(entry, name) })
}

// names reports whether one entry of the trigger's tables is this table.
func (s *source) names(entry string, name tableName) bool {
	only := s.trigger
	only.Tables = []string{entry}
	return only.Selects(name.Schema, name.Name)
}

// maySelectFrom errs towards true.
func (s *source) maySelectFrom(database string) bool {
	return slices.ContainsFunc(s.trigger.Tables, func(entry string) bool {
		pattern, _, qualified := strings.Cut(strings.ToLower(strings.ReplaceAll(entry, `"`, "")), ".")
		start, _, _ := strings.Cut(strings.ToLower(database), ".")
		matches, _ := path.Match(pattern, start)
		return qualified && (matches || pattern == start) || (!qualified || entry[0] == '"') && strings.EqualFold(database, s.trigger.DefaultSchema)
	})
}

// missingTables gives an entry for each name in the trigger file that no table has.
func (s *session) missingTables(found []cdc.Found) (missing []cdc.Found) {
	for _, entry := range s.trigger.Tables {
		name := tableName{s.trigger.DefaultSchema, entry}
		if database, table, qualified := strings.Cut(entry, "."); qualified {
			name = tableName{database, table}
		}
		name = tableName{strings.Trim(name.Schema, `"`), strings.Trim(name.Name, `"`)}
		f := cdc.Found{Schema: name.Schema, Name: name.Name, Missing: true}
		switch {
		case name.Schema == "":
			f.Fault = cdc.TablesFault("write it as <database>.<table>, or give the resource a database", "%s names no database", entry)
		case cdc.IsPattern(entry), s.trigger.ExcludesTable(name.Schema, name.Name),
			slices.ContainsFunc(found, func(f cdc.Found) bool { return s.names(entry, tableName{f.Schema, f.Name}) }):
			continue
		default:
			f.Fault = cdc.TablesFault("correct its name, or "+s.grantFix(name), "there is no table %s that the resource's user may read", name)
		}
		missing = append(missing, f)
	}
	return missing
}
