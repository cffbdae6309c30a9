// Package resolve says which table each name in a script stands for. The graph, the column checks
// and the engine all ask it, so a run reads the tables that its edges show.
package resolve

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// Scope is what a script's names mean before its first statement.
type Scope struct {
	// Lakes are the names of the configured lakes, which a script may write in any case.
	Lakes []string
	// Target is the lake that _wm_target stands for. Only a managed script has one.
	Target string
	// Current is the lake in which bare names resolve, if any.
	Current string
	// Macros are the lower-case names of those whose bodies have been followed, so that a call of one reads nothing more.
	Macros []string
	// Substitutes holds, for some tables, the query that is read in their place.
	Substitutes map[assets.Asset]string
}

// Lake returns the configured lake that a name stands for, or else the name.
func (s Scope) Lake(name string) string {
	i := slices.IndexFunc(s.Lakes, func(lake string) bool { return strings.EqualFold(lake, name) })
	if i < 0 || slices.Contains(s.Lakes, name) {
		return name
	}
	return s.Lakes[i]
}

// Database is a lake, a data table or a resource. The zero Database is one whose tables are not assets.
type Database struct {
	Kind assets.Kind
	Name string
	// Schema is where USE of the database leads. Empty means its default schema.
	Schema string
}

// Table is what a table's name stands for.
type Table struct {
	// Database has the table's own schema.
	Database Database
	Name     string
	// Local is set for a table that ends with the session, and tells it from the others.
	Local string
}

// Asset reports false for a table that is no asset.
func (t Table) Asset() (assets.Asset, bool) {
	in := t.Database
	if in.Kind == assets.Resource {
		return assets.Asset{Kind: in.Kind, Path: in.Name + "?table=" + strings.TrimPrefix(in.Schema+"."+t.Name, ".")}, true
	}
	return assets.NewTable(in.Kind, in.Name, in.Schema, t.Name), in.Kind != ""
}

// memory is the database in which a DuckDB session starts.
const memory = "memory"

// Resolver follows the statements of one session, to know what each name means when it is used.
// All its keys are in lower case.
type Resolver struct {
	Scope
	// shadowsPrefix is set if the script attaches anything as "ducklake", anywhere.
	shadowsPrefix bool
	attached      map[string]Database
	// renamed holds the alias under which an ATTACH has taken over the attachment behind ducklake.<lake>.
	renamed map[string]string
	// alias and current are the target of the last USE.
	alias   string
	current Database
	// searchPath holds the later entries of a search_path.
	searchPath []Database
	// local holds the Table.Local of each table that the script has made in memory.
	local map[string]bool
	// found collects the references of the statement that is being followed.
	found []Reference
}

// New returns a resolver that stands before the first statement of a script.
func (s Scope) New(script []sqltext.Statement) *Resolver {
	r := &Resolver{Scope: s, attached: map[string]Database{memory: {}}, renamed: map[string]string{}, alias: memory, local: map[string]bool{}}
	if s.Current != "" {
		r.use([]string{string(assets.Lake), s.Current})
	}
	r.shadowsPrefix = slices.ContainsFunc(script, func(statement sqltext.Statement) bool {
		attach, ok := sqltext.ParseAttach(statement)
		return ok && strings.EqualFold(attach.Alias, string(assets.Lake))
	})
	return r
}

// Connect attaches a database and uses it, as a client does before it sends SQL. A Postgres session gives no alias.
func (r *Resolver) Connect(alias string, database Database) {
	r.attach(sqltext.Attach{Alias: alias, Kind: database.Kind, Name: database.Name, Schema: database.Schema})
	r.use([]string{alias})
}

// AddTemporary notes a temporary table that the session has before its first statement.
func (r *Resolver) AddTemporary(name string) { r.local[temporary(name)] = true }

// LakeOf returns the lake that a name starts with, as ducklake.<lake> or _wm_target, and how many parts say so.
func (r *Resolver) LakeOf(parts []string) (lake string, length int) {
	switch {
	case len(parts) > 0 && r.Target != "" && strings.EqualFold(parts[0], sqltext.TargetLake):
		return r.Target, 1
	case len(parts) > 1 && !r.shadowsPrefix && strings.EqualFold(parts[0], string(assets.Lake)):
		return r.Lake(parts[1]), 2
	}
	return "", 0
}

// Prefix is a lake's name at the start of a longer one. DuckDB does not know it, so it must be replaced.
type Prefix struct {
	Lake   string
	Tokens sqltext.Tokens
}

// Prefixes finds each ducklake.<lake> and _wm_target, whether it leads to a table, a column, a schema or a function.
func (r *Resolver) Prefixes(tokens sqltext.Tokens) (prefixes []Prefix) {
	for i := range tokens {
		if tokens.At(i - 1).Is(".") {
			continue
		}
		parts, _ := tokens.Name(i)
		lake, length := r.LakeOf(parts)
		// With nothing after it, it is a column, perhaps of a table that happens to be called ducklake.
		if end := i + 2*length - 1; length > 0 && (tokens.At(end).Is(".") || tokens.At(i-1).Is("USE")) {
			prefixes = append(prefixes, Prefix{lake, tokens[i:end]})
		}
	}
	return prefixes
}

// QuotedPrefixes finds the strings given to query or query_table that hold a Prefix.
func (r *Resolver) QuotedPrefixes(tokens sqltext.Tokens) (literals sqltext.Tokens) {
	for i, token := range tokens {
		if !token.IsNamed("query", "query_table") || !tokens.At(i+1).Is("(") {
			continue
		}
		arguments := []sqltext.Tokens{tokens.Inside(i + 1)}
		if arguments[0].At(0).Is("[") {
			arguments = arguments[0].Inside(0).SplitCommas()
		}
		for _, argument := range arguments {
			if first := argument.At(0); first.Kind == sqltext.String {
				// It may be only the start of the text, and so end within a token.
				if inner, _ := sqltext.Tokenize(first.Value()); len(r.Prefixes(inner)) > 0 {
					literals = append(literals, first)
				}
			}
		}
	}
	return literals
}

// HasPrefix reports whether the tokens hold a Prefix, quoted or not.
func (r *Resolver) HasPrefix(tokens sqltext.Tokens) bool {
	return len(r.Prefixes(tokens))+len(r.QuotedPrefixes(tokens)) > 0
}

// CallsLakeMacro reports whether the name of a function that is called starts with a lake's, or with an alias of one.
func (r *Resolver) CallsLakeMacro(tokens sqltext.Tokens) bool {
	for i := range tokens {
		parts, next := tokens.Name(i)
		if len(parts) < 2 || tokens.At(i-1).Is(".") || !tokens.At(next).Is("(") {
			continue
		}
		_, database, rest := r.database(parts[:len(parts)-1])
		if database.Kind == assets.Lake && len(rest) < len(parts)-1 || strings.HasPrefix(parts[0], OwnAliasPrefix) {
			return true
		}
	}
	return false
}

// database finds the database that a name starts with. If it starts with none, the result is the current one.
func (r *Resolver) database(parts []string) (alias string, database Database, rest []string) {
	if lake, length := r.LakeOf(parts); length > 0 {
		return r.aliasOf(lake), Database{Kind: assets.Lake, Name: lake}, parts[length:]
	}
	if len(parts) > 0 {
		alias = strings.ToLower(parts[0])
		if database, ok := r.attached[alias]; ok {
			return alias, database, parts[1:]
		}
	}
	return r.alias, r.current, parts
}

func (r *Resolver) aliasOf(lake string) string { return cmp.Or(r.renamed[lake], "ducklake."+lake) }

// systemSchemas hold no user's tables.
var systemSchemas = []string{"information_schema", "pg_catalog", "system", "temp", "pg_temp"}

func temporary(name string) string { return "temp." + strings.ToLower(name) }

// Table resolves a table's dotted name, as of the statements that have been followed.
func (r *Resolver) Table(parts []string) Table {
	qualifiers, name := parts[:len(parts)-1], parts[len(parts)-1]
	// A temporary table hides any other, unless the name says in which database to look.
	if r.local[temporary(name)] && slices.Contains([]string{"", "main", "temp", "temp.main", "pg_temp"}, strings.ToLower(strings.Join(qualifiers, "."))) {
		return Table{Local: temporary(name)}
	}
	alias, database, schemas := r.database(qualifiers)
	switch {
	case len(schemas) > 1, len(schemas) == 1 && slices.Contains(systemSchemas, strings.ToLower(schemas[0])),
		len(schemas) == 0 && strings.HasPrefix(name, "pg_") && database.Kind == assets.DataTable:
		return Table{}
	case len(schemas) == 1:
		database.Schema = schemas[0]
	case alias == r.alias:
		database.Schema = r.current.Schema
	case database.Kind == assets.Lake:
		database.Schema = "" // The schema in a lake's ATTACH counts only for USE.
	}
	if alias == memory && database.Kind == "" {
		return Table{Local: strings.ToLower(memory + "." + cmp.Or(database.Schema, "main") + "." + name)}
	}
	return Table{Database: database, Name: name}
}

func (r *Resolver) attach(attach sqltext.Attach) (database Database) {
	alias := strings.ToLower(attach.Alias)
	if existing, ok := r.attached[alias]; ok && attach.IfNotExists {
		return existing
	}
	r.detach(alias)
	if attach.Kind == assets.Lake {
		database = Database{attach.Kind, r.Lake(attach.Name), attach.Schema}
		if len(attach.Options) == 0 && r.renamed[database.Name] == "" && r.alias != r.aliasOf(database.Name) {
			r.renamed[database.Name] = alias
		}
	} else if schema, _ := attach.Option("SCHEMA"); attach.Kind != "" {
		database = Database{attach.Kind, attach.Name, cmp.Or(attach.Schema, schema)}
	}
	r.attached[alias] = database
	return database
}

func (r *Resolver) detach(alias string) {
	delete(r.attached, alias)
	maps.DeleteFunc(r.renamed, func(_, renamed string) bool { return renamed == alias })
}

// use takes a database, a schema of the current one, or both.
func (r *Resolver) use(parts []string) {
	var rest []string
	r.searchPath = nil
	if r.alias, r.current, rest = r.database(parts); len(rest) == 1 {
		r.current.Schema = rest[0]
	} else if len(rest) > 1 {
		r.alias, r.current = strings.ToLower(rest[0]), Database{}
	}
}

// ObjectOf returns the object or the pattern that an s3:// URI names.
func ObjectOf(uri string) assets.Asset {
	storage, key, _ := strings.Cut(strings.TrimPrefix(uri, "s3://"), "/")
	return assets.NewObject(storage, key)
}
