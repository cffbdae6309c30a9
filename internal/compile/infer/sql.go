package infer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// DuckDB reads a DuckDB script. CheckSyntax finds the faults that this does not.
func DuckDB(source string) Facts { return readSQL(source, nil) }

func readSQL(source string, current *store) Facts {
	var facts Facts
	declarations := sqltext.Declarations(source)
	slices.SortStableFunc(declarations, func(a, b sqltext.Declaration) int { return cmp.Compare(a.Position, b.Position) })
	for _, declaration := range declarations {
		facts.Params = append(facts.Params, Param{declaration.Name, declaration.Type, declaration.IsObject()})
	}
	statements, err := sqltext.Split(source)
	if fault, ok := diagnostic.As(err, diagnostic.InvalidSQL); ok {
		facts.report(diagnostic.Error, fault.Line, fault.Message, fault.Fix)
	}
	session := newSession(&facts, 0)
	session.current = current
	session.run(statements)
	facts.readPlaceholders(statements)
	return facts
}

// readPlaceholders warns of each $name that nothing will bind.
func (f *Facts) readPlaceholders(statements []sqltext.Statement) {
	known := map[string]bool{"partition": true}
	for _, param := range f.Params {
		known[strings.ToLower(param.Name)] = true
	}
	for _, statement := range statements {
		for _, token := range statement.Tokens {
			if token.Kind != sqltext.Param || unicode.IsDigit(rune(token.Text[1])) || statement.Tokens[0].Is("PREPARE") {
				continue
			}
			if name := strings.ToLower(token.Value()); !known[name] {
				known[name] = true
				f.report(diagnostic.Warning, token.Line, token.Text+" is not declared, so it gets no value", "add a line with its type, such as `-- "+token.Text+" (text)`")
			}
		}
	}
}

// session follows the statements of one connection, to know what each name means when it is used.
type session struct {
	facts *Facts
	// lineOffset is added to lines, for SQL that is embedded in another language.
	lineOffset int
	// attached and local are keyed by lower-case name.
	attached map[string]store
	local    map[string]bool
	// current is the target of USE, or nil for the session's own memory.
	current *store
}

func newSession(facts *Facts, lineOffset int) *session {
	return &session{facts: facts, lineOffset: lineOffset, attached: map[string]store{}, local: map[string]bool{}}
}

func (s *session) line(token sqltext.Token) int { return token.Line + s.lineOffset }

func (s *session) run(statements []sqltext.Statement) {
	for _, statement := range statements {
		switch tokens := statement.Tokens; strings.ToUpper(tokens[0].Text) {
		case "ATTACH":
			s.attach(statement)
		case "DETACH":
			delete(s.attached, strings.ToLower(tokens[len(tokens)-1].Value()))
		case "USE":
			s.use(tokens)
		case "SET":
			s.set(tokens)
		case "CREATE":
			s.create(tokens)
		case "DROP", "ALTER", "TRUNCATE":
			s.change(tokens)
		case "COPY":
			s.copy(tokens)
		case "DO":
			s.block(tokens)
		case "GRANT", "REVOKE", "COMMENT": // their FROM and UPDATE name no table
		default:
			s.walk(tokens, nil)
		}
	}
}

func (s *session) attach(statement sqltext.Statement) {
	attach, ok := sqltext.ParseAttach(statement)
	if !ok {
		return
	}
	var attached store
	if attach.Kind != "" && !isComputed(attach.Name) {
		attached = store{attach.Kind, attach.Name, attach.Schema}
	}
	line := s.line(statement.Tokens[0])
	if attach.Kind != "" && attach.Alias == "" {
		s.facts.report(diagnostic.Error, line, "this ATTACH has no alias", "add one: ATTACH "+attach.Target.Text+" AS db")
	}
	s.attached[strings.ToLower(attach.Alias)] = attached
	s.facts.addStore(attached, line)
}

func (s *session) use(tokens sqltext.Tokens) {
	parts, _ := tokens.Name(1)
	if len(parts) == 0 {
		return
	}
	target, rest, found := s.catalog(parts)
	switch {
	case found:
		s.facts.addStore(target, s.line(tokens[0]))
	case s.current == nil || strings.EqualFold(parts[0], "memory"):
		s.current = nil
		return
	default:
		target = *s.current
	}
	if len(rest) > 0 {
		target.schema = rest[0]
	}
	s.current = &target
}

func (s *session) set(tokens sqltext.Tokens) {
	switch {
	case tokens.At(1).Is("search_path", "schema") && s.current != nil && len(tokens) > 3:
		s.current.schema, _, _ = strings.Cut(tokens[3].Value(), ",")
	case tokens.At(1).Is("VARIABLE") && len(tokens) == 5 && strings.HasPrefix(tokens[4].Value(), "s3://") && !strings.HasSuffix(tokens[4].Value(), "/"):
		// A variable that holds an object's URI is there to be read.
		s.facts.addLocation(tokens[4].Value(), Read, s.line(tokens[4]))
	default:
		s.walk(tokens, nil)
	}
}

func skipWords(tokens sqltext.Tokens, i int, words ...string) int {
	for tokens.At(i).Is(words...) {
		i++
	}
	return i
}

func (s *session) create(tokens sqltext.Tokens) {
	i := skipWords(tokens, 1, "OR", "REPLACE")
	temporary := tokens.At(i).Is("TEMP", "TEMPORARY")
	i = skipWords(tokens, i, "TEMP", "TEMPORARY", "UNLOGGED", "MATERIALIZED", "RECURSIVE")
	if tokens.At(i).Is("MACRO", "FUNCTION") {
		s.walk(tokens[i:], nil)
	}
	if !tokens.At(i).Is("TABLE", "VIEW") {
		return
	}
	i = skipWords(tokens, i+1, "IF", "NOT", "EXISTS")
	parts, next := tokens.Name(i)
	if len(parts) == 0 {
		return
	}
	// The body comes first: a temporary table may take the name of the table that fills it.
	s.walk(tokens[next:], nil)
	if _, _, found := s.catalog(parts[:len(parts)-1]); temporary || !found && s.current == nil {
		s.local[strings.ToLower(parts[len(parts)-1])] = true
		return
	}
	s.table(parts, Write, tokens[i])
}

// change reads DROP, ALTER and TRUNCATE.
func (s *session) change(tokens sqltext.Tokens) {
	i := skipWords(tokens, 1, "MATERIALIZED")
	if !tokens.At(i).Is("TABLE", "VIEW") && !tokens[0].Is("TRUNCATE") {
		return
	}
	i = skipWords(tokens, i, "TABLE", "VIEW", "IF", "EXISTS", "ONLY")
	for {
		parts, next := tokens.Name(i)
		if len(parts) == 0 {
			return
		}
		s.table(parts, Write, tokens[i])
		if tokens.At(next).Is("RENAME") && tokens.At(next+1).Is("TO") && tokens.At(next+2).IsName() {
			parts[len(parts)-1] = tokens[next+2].Value()
			s.table(parts, Write, tokens[next+2])
		}
		if !tokens.At(next).Is(",") {
			return
		}
		i = next + 1
	}
}

func (s *session) copy(tokens sqltext.Tokens) {
	direction := 1
	for direction < len(tokens) && !tokens[direction].Is("TO", "FROM") {
		direction = tokens.Skip(direction)
	}
	tableAccess, fileAccess := Read, Write
	if tokens.At(direction).Is("FROM") {
		tableAccess, fileAccess = Write, Read
	}
	if parts, _ := tokens[:direction].Name(1); len(parts) > 0 {
		s.table(parts, tableAccess, tokens[1])
	} else {
		s.walk(tokens[1:direction], nil)
	}
	location := computed
	if file := tokens.At(direction + 1); file.Kind == sqltext.String {
		location = file.Value()
	} else if file.Is("(") {
		location = constant(inside(tokens, direction+1))
	}
	// With any of these options, the location is a folder.
	if fileAccess == Write && slices.ContainsFunc(tokens[min(direction+2, len(tokens)):], func(t sqltext.Token) bool {
		return t.Is("PARTITION_BY", "PER_THREAD_OUTPUT", "FILE_SIZE_BYTES", "ROW_GROUPS_PER_FILE")
	}) {
		location = strings.TrimSuffix(location, "/") + "/**"
	}
	s.facts.addLocation(location, fileAccess, s.line(tokens.At(direction+1)))
}

// catalog finds the store that a qualified name starts with: an alias, or ducklake.<lake>.
func (s *session) catalog(parts []string) (found store, rest []string, ok bool) {
	if len(parts) == 0 {
		return store{}, nil, false
	}
	if attached, ok := s.attached[strings.ToLower(parts[0])]; ok {
		return attached, parts[1:], true
	}
	if strings.EqualFold(parts[0], "ducklake") && len(parts) > 1 {
		return clientStore(assets.Lake, parts[1]), parts[2:], true
	}
	return store{}, parts, false
}

// systemSchemas hold no user's tables.
var systemSchemas = []string{"information_schema", "pg_catalog", "system", "memory", "temp", "pg_temp"}

// table records an access to the table of that name, which starts at the given token.
func (s *session) table(parts []string, access Access, at sqltext.Token) {
	qualifiers, name := parts[:len(parts)-1], parts[len(parts)-1]
	target, schemas, found := s.catalog(qualifiers)
	isSystem := slices.ContainsFunc(schemas, func(schema string) bool { return slices.Contains(systemSchemas, strings.ToLower(schema)) })
	if !found && s.local[strings.ToLower(name)] && (len(schemas) == 0 || isSystem || s.current == nil) {
		return
	}
	if !found && s.current != nil {
		target = *s.current
	}
	if len(schemas) > 1 || isSystem || len(schemas) == 0 && strings.HasPrefix(name, "pg_") && target.kind == assets.DataTable {
		target = store{}
	}
	s.facts.addTable(target, strings.Join(schemas, "."), name, access, s.line(at))
}
