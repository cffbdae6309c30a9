package resolve

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// Reference is one place where a statement names a table or a file, or opens a database.
// It is neither an asset nor a file if what is read or written cannot be told from the text.
type Reference struct {
	// Table has no name of its own where a database is only opened.
	Table Table
	// File is a path or a URI, in which {partition} is still a token.
	File    string
	Written bool
	// Fallbacks are where DuckDB looks, in order, for a table that is read and does not exist.
	Fallbacks []assets.Asset
	Line      int
	// name is a table's name as written.
	name sqltext.Tokens
}

// Follow returns what a statement refers to, in order, and notes how it changes the meaning of later names.
func (r *Resolver) Follow(statement sqltext.Statement) []Reference {
	r.found = nil
	switch tokens := statement.Tokens; strings.ToUpper(tokens[0].Text) {
	case "ATTACH":
		if attach, ok := sqltext.ParseAttach(statement); ok && attach.Alias != "" {
			r.opened(r.attach(attach), tokens[0])
		}
	case "DETACH":
		r.detach(strings.ToLower(tokens[len(tokens)-1].Value()))
	case "USE":
		parts, _ := tokens.Name(1)
		r.use(parts)
		r.opened(r.current, tokens[0])
	case "SET", "RESET":
		r.set(tokens)
	case "CREATE":
		r.create(statement)
	case "DROP", "ALTER", "TRUNCATE":
		r.change(tokens)
	case "COPY":
		r.copy(statement)
	case "DO":
		return r.doBlock(tokens)
	case "GRANT", "REVOKE", "COMMENT": // their FROM and UPDATE name no table
	default:
		r.walk(tokens, nil)
	}
	return r.found
}

func (r *Resolver) opened(database Database, at sqltext.Token) {
	if database.Kind != "" {
		r.found = append(r.found, Reference{Table: Table{Database: database}, Line: at.Line})
	}
}

func (r *Resolver) file(path string, written bool, at sqltext.Token) {
	r.found = append(r.found, Reference{File: path, Written: written, Line: at.Line})
}

// table records the table whose name starts at token i, if one does, and returns it with the index after the name.
func (r *Resolver) table(tokens sqltext.Tokens, i int, written bool) (table Table, next int) {
	parts, next := tokens.Name(i)
	if len(parts) == 0 {
		return Table{}, next
	}
	if table = r.Table(parts); !r.local[table.Local] {
		r.found = append(r.found, Reference{Table: table, Written: written, Fallbacks: r.fallbacks(parts), Line: tokens[i].Line, name: tokens[i:next]})
	}
	return table, next
}

// fallbacks lists, for a name without a schema, the tables of that name further along the search path, and then in the schema main.
func (r *Resolver) fallbacks(parts []string) (tables []assets.Asset) {
	alias, database, schemas := r.database(parts[:len(parts)-1])
	if len(schemas) > 0 || alias != r.alias {
		return nil
	}
	places := r.searchPath
	if database.Kind == assets.Lake && r.current.Schema != "" {
		places = append(slices.Clip(places), Database{Kind: assets.Lake, Name: database.Name})
	}
	for _, place := range places {
		if asset, ok := (Table{Database: place, Name: parts[len(parts)-1]}).Asset(); ok && (len(parts) == 1 || place.Name == database.Name) {
			tables = append(tables, asset)
		}
	}
	return tables
}

func (r *Resolver) set(tokens sqltext.Tokens) {
	i := tokens.SkipWords(1, "SESSION", "LOCAL")
	switch {
	case tokens.At(i).Is("search_path", "schema"):
		r.setSearchPath(tokens.At(tokens.SkipWords(i+1, "=", "TO")))
	case tokens.At(1).Is("VARIABLE") && len(tokens) == 5 && strings.HasPrefix(tokens[4].Value(), "s3://") && !strings.HasSuffix(tokens[4].Value(), "/"):
		// A variable that holds an object's URI is there to be read.
		r.file(tokens[4].Value(), false, tokens[4])
	default:
		r.walk(tokens, nil)
	}
}

func (r *Resolver) setSearchPath(value sqltext.Token) {
	var entries [][]string
	for entry := range strings.SplitSeq(strings.ReplaceAll(value.Value(), `"`, ""), ",") {
		entries = append(entries, strings.Split(strings.TrimSpace(entry), "."))
	}
	switch {
	case value.Value() != "" && !value.Is("DEFAULT"):
		r.use(entries[0])
		for _, entry := range entries[1:] {
			if _, database, schemas := r.database(entry); len(schemas) <= 1 {
				database.Schema = strings.Join(schemas, "")
				r.searchPath = append(r.searchPath, database)
			}
		}
	case r.alias == "":
		r.use([]string{""})
	default:
		r.use([]string{memory})
	}
}

// Created returns the table or view that a CREATE statement makes, and the index after its name. That is 0 for other statements.
func (r *Resolver) Created(statement sqltext.Statement) (table Table, next int) {
	create := statement.Create()
	parts, next := statement.Tokens.Name(create.At)
	if !create.Kind.Is("TABLE", "VIEW") || len(parts) == 0 {
		return Table{}, 0
	}
	key := temporary(parts[len(parts)-1])
	if create.Temporary {
		return Table{Local: key}, next
	}
	// A temporary table does not hide the name of one that is being made.
	defer func(exists bool) { r.local[key] = exists }(r.local[key])
	r.local[key] = false
	return r.Table(parts), next
}

func (r *Resolver) create(statement sqltext.Statement) {
	table, next := r.Created(statement)
	if next == 0 && !statement.Create().IsMacro() {
		return
	}
	// The body comes first: a temporary table may take the name of the table that fills it.
	r.walk(statement.Tokens[next:], nil)
	if name, _, isMacro := statement.Macro(); isMacro {
		r.Macros = append(slices.Clip(r.Macros), name)
	}
	if table.Local != "" {
		r.local[table.Local] = true
	} else if next > 0 {
		r.found = append(r.found, Reference{Table: table, Written: true, Line: statement.Tokens[next-1].Line})
	}
}

// change reads DROP, ALTER and TRUNCATE.
func (r *Resolver) change(tokens sqltext.Tokens) {
	i := tokens.SkipWords(1, "MATERIALIZED")
	if !tokens.At(i).Is("TABLE", "VIEW") && !tokens[0].Is("TRUNCATE") {
		return
	}
	for i = tokens.SkipWords(i, "TABLE", "VIEW", "IF", "EXISTS", "ONLY"); ; {
		table, next := r.table(tokens, i, true)
		renames := tokens.At(next).Is("RENAME") && tokens.At(next+1).Is("TO") && tokens.At(next+2).IsName()
		if renames && table.Local != "" {
			r.local[table.Local[:strings.LastIndex(table.Local, ".")+1]+strings.ToLower(tokens[next+2].Value())] = true
		} else if renames {
			table.Name = tokens[next+2].Value()
			r.found = append(r.found, Reference{Table: table, Written: true, Line: tokens[next+2].Line})
		}
		if renames || tokens[0].Is("DROP") {
			delete(r.local, table.Local)
		}
		if i = next + 1; !tokens.At(next).Is(",") {
			return
		}
	}
}

func (r *Resolver) copy(statement sqltext.Statement) {
	tokens := statement.Tokens
	at, written := statement.CopyFile()
	if at < 0 {
		return
	}
	if _, next := r.table(tokens[:at-1], 1, !written); next == 1 {
		r.walk(tokens[1:at-1], nil)
	}
	var path string
	if file := tokens.At(at); file.Kind == sqltext.String {
		path = file.Value()
	} else if file.Is("(") {
		path = constant(tokens.Inside(at))
	}
	// With any of these options, the path is a folder.
	if written && path != "" && tokens[at:].Has("PARTITION_BY", "PER_THREAD_OUTPUT", "FILE_SIZE_BYTES", "ROW_GROUPS_PER_FILE") {
		path = strings.TrimSuffix(path, "/") + "/**"
	}
	r.file(path, written, tokens.At(at))
}

// doBlock finds the changes that the body of a PostgreSQL DO statement spells out.
func (r *Resolver) doBlock(tokens sqltext.Tokens) (found []Reference) {
	for _, body := range tokens {
		if body.Kind != sqltext.String {
			continue
		}
		statements, _ := sqltext.Split(body.Value())
		for _, statement := range statements {
			for i, token := range statement.Tokens {
				starts := i == 0 || statement.Tokens[i-1].Is("BEGIN", "THEN", "ELSE", "LOOP")
				if starts && token.Is("INSERT", "UPDATE", "DELETE", "MERGE", "WITH", "CREATE", "DROP", "ALTER", "TRUNCATE") {
					for _, reference := range r.Follow(sqltext.Statement{Tokens: statement.Tokens[i:]}) {
						reference.Line, reference.name = reference.Line+body.Line-1, nil
						found = append(found, reference)
					}
					break
				}
			}
		}
	}
	return found
}
