package assets

import (
	"fmt"
	"regexp"
	"strings"
)

// In the target of a script that mirrors several tables, these stand for the name and the schema of each source table.
const (
	TableToken  = "{table}"
	SchemaToken = "{schema}"
)

// IsForEachTable reports whether the asset is a target that gives each source table a lake table of its own.
func (a Asset) IsForEachTable() bool { return a.Kind == Lake && strings.Contains(a.Path, TableToken) }

// ForTable gives the lake table that a target has for a source table. A lake ignores case, and a target may lack {schema},
// so two source tables may get the same one.
func (a Asset) ForTable(sourceSchema, sourceTable string) Asset {
	// The target is taken apart first, since a source's name may hold a dot, a slash or a quote.
	store, schema, table := a.Table()
	fill := strings.NewReplacer(SchemaToken, sourceSchema, TableToken, sourceTable).Replace
	return NewTable(a.Kind, store, fill(schema), fill(table))
}

// MayName reports whether a target gives some source table this lake table. Unlike a glob, the
// target does not match it: only the source knows which tables it has, and any other may be another script's.
func (a Asset) MayName(table Asset) bool {
	store, schema, name := a.Table()
	otherStore, otherSchema, otherName := table.Table()
	return a.IsForEachTable() && table.Kind == Lake && store == otherStore && mayBeEqual(schema, otherSchema) && mayBeEqual(name, otherName)
}

var sourceTokens = regexp.MustCompile(regexp.QuoteMeta(TableToken) + "|" + regexp.QuoteMeta(SchemaToken))

// mayBeEqual reports whether two names can be the same once their tokens are filled in.
func mayBeEqual(a, b string) bool {
	first, second := sourceTokens.Split(a, -1), sourceTokens.Split(b, -1)
	switch {
	case len(second) == 1:
		return fits(b, first)
	case len(first) == 1:
		return fits(a, second)
	}
	startA, endA, startB, endB := first[0], first[len(first)-1], second[0], second[len(second)-1]
	return (strings.HasPrefix(startA, startB) || strings.HasPrefix(startB, startA)) && (strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA))
}

// fits reports whether a name consists of the fixed parts, in order, with some text between each two.
func fits(name string, fixed []string) bool {
	rest, found := strings.CutPrefix(name, fixed[0])
	if len(fixed) == 1 {
		return found && rest == ""
	}
	for _, part := range fixed[1 : len(fixed)-1] {
		if !found || rest == "" {
			return false
		}
		_, rest, found = strings.Cut(rest[1:], part)
	}
	return found && rest != "" && strings.HasSuffix(rest[1:], fixed[len(fixed)-1])
}

// CurrentView names the view of a history table's current rows.
func (a Asset) CurrentView() Asset {
	lake, schema, table := a.Table()
	return NewTable(Lake, lake, schema, table+"_current")
}

var anyToken = regexp.MustCompile(`\{\w*\}`)

// checkTokens refuses a target whose tokens could not be filled in.
func checkTokens(target Asset) error {
	store, _, _ := target.Table()
	for _, token := range anyToken.FindAllString(target.Path, -1) {
		if err := oneOf("token", token, []string{TableToken, SchemaToken, PartitionToken}); err != nil {
			return err
		}
	}
	switch {
	case sourceTokens.MatchString(store):
		return fmt.Errorf("no commit spans two lakes, so the lake's name cannot have %s", sourceTokens.FindString(store))
	case strings.Contains(target.Path, SchemaToken) && !target.IsForEachTable():
		return fmt.Errorf("%s needs %s beside it, as in ducklake://%s/%[1]s.%[2]s", SchemaToken, TableToken, store)
	}
	return nil
}

// checkForEachTable refuses the options that cannot serve all the tables of a source.
func (m *Materialize) checkForEachTable() error {
	const own = "give a table that needs it a script of its own"
	switch {
	case m.Manual:
		return fmt.Errorf("a target with %s cannot be manual, since its tables are written together", TableToken)
	case m.Keys != nil:
		return fmt.Errorf("with %s, each table is merged by its own key; remove key=, and %s", TableToken, own)
	case m.Track != nil:
		return fmt.Errorf("with %s, every column is tracked; remove track=, and %s", TableToken, own)
	case m.OrderBy != "":
		return fmt.Errorf("with %s, changes apply in the order of their commits; remove order_by=", TableToken)
	case m.Quarantine.IsSet():
		return fmt.Errorf("with %s, no row can be set aside; put quarantine= on a node that reads the table", TableToken)
	}
	return nil
}
