package deploy

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Macro is one definition in a library.
type Macro struct {
	sqltext.Snippet
	Library string `json:"library"`
	// Calls are the names of the functions in its body, in lower case.
	Calls []string `json:"calls,omitempty"`
}

// Library is a script with a `macros` line.
type Library struct {
	Setup []sqltext.Snippet `json:"setup,omitempty"`
	// Macros are in order of definition.
	Macros []string `json:"macros"`
}

// readLibrary takes the macros out of a library.
func (c *compiler) readLibrary(u *unit) {
	statements, _ := sqltext.Split(u.source) // The script's facts report an error.
	if c.Macros == nil {
		c.Macros = map[string]Macro{}
	}
	u.Library = &Library{}
	for _, statement := range statements {
		snippet := sqltext.Snippet{File: u.File, Line: statement.Line, SQL: statement.Text}
		name, at, isMacro := statement.Macro()
		attach, _ := sqltext.ParseAttach(statement)
		switch first, taken := c.Macros[name]; {
		case attach.Kind != "":
			c.fail(u, statement.Line, "a macro library cannot attach "+attach.Target.Text, "name lake tables as ducklake.<lake>.<table>, or attach it in the scripts that call the macros")
		case !isMacro && statement.IsSetup():
			u.Library.Setup = append(u.Library.Setup, snippet)
		case !isMacro:
			c.fail(u, statement.Line, statement.Verb()+" is not allowed in a macro library", "keep CREATE MACRO statements, and setup such as INSTALL, LOAD and SET")
		case statement.Tokens.At(at + 1).Is("."):
			c.fail(u, statement.Line, "a library's macro belongs to no database or schema", "give it a name without a dot")
		case taken:
			c.fail(u, statement.Line, fmt.Sprintf("the macro %s is already defined at %s:%d", name, first.File, first.Line), "rename one of the two")
		default:
			snippet.SQL = statement.Apply([]sqltext.Edit{{Start: statement.Offset, End: statement.Tokens[at].Offset, Text: "CREATE OR REPLACE TEMP MACRO "}})
			c.Macros[name] = Macro{Snippet: snippet, Library: u.Path, Calls: callNames(statement.Tokens[at+1:])}
			u.Library.Macros = append(u.Library.Macros, name)
		}
	}
}

func callNames(tokens sqltext.Tokens) (names []string) {
	for _, call := range tokens.Calls() {
		names = append(names, strings.ToLower(call.Value()))
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// checkLibraries applies the rules that need every library to have been read.
func (c *compiler) checkLibraries() {
	builtIn, err := infer.BuiltIn(slices.Collect(maps.Keys(c.Macros)))
	for _, u := range c.units {
		if u.Library == nil {
			continue
		}
		line := u.Annotations.MacrosLine
		if err != nil {
			c.warn(u, line, "the macros' names were not checked: "+err.Error(), "run `millrace doctor`")
		}
		if len(u.Library.Macros) == 0 {
			c.fail(u, line, "the library defines no macro", "add one, as in CREATE MACRO cents(amount) AS round(amount * 100);")
		}
		for i, name := range u.Library.Macros {
			macro := c.Macros[name]
			if slices.Contains(builtIn, name) {
				c.fail(u, macro.Line, name+" is a function of DuckDB, which every script would lose", "give the macro another name")
				delete(c.Macros, name)
			}
			for _, called := range macro.Calls {
				if slices.Contains(u.Library.Macros[i+1:], called) {
					c.fail(u, macro.Line, fmt.Sprintf("%s calls %s, which is defined below it", name, called), "move "+called+" up")
				} else if c.leadsTo(called, name, map[string]bool{}) && !slices.Contains(builtIn, name) {
					c.fail(u, macro.Line, fmt.Sprintf("%s calls itself through %s, and a macro cannot", name, called), "use WITH RECURSIVE in one table macro")
				}
			}
		}
	}
}

func (c *compiler) leadsTo(from, to string, seen map[string]bool) bool {
	if seen[from] {
		return false
	}
	seen[from] = true
	return from == to || slices.ContainsFunc(c.Macros[from].Calls, func(called string) bool { return c.leadsTo(called, to, seen) })
}

// Prelude is what must run before some SQL: the macros that it calls, and the libraries of the script's
// `use` lines, each after what it needs. The SQL's own macros win. script may be nil.
func (d *Deployment) Prelude(script *Script, sql string) []sqltext.Snippet {
	return d.prelude(script, sql).snippets
}

// MacrosOf lists the library macros that a script is given, by library.
func (d *Deployment) MacrosOf(script *Script) map[string][]string {
	if script.Language != DuckDB || script.Library != nil {
		return nil
	}
	return d.prelude(script, d.Source(script)).given
}

func (d *Deployment) prelude(script *Script, sql string) *prelude {
	p := &prelude{Deployment: d, given: map[string][]string{}, seen: map[string]bool{}}
	if len(d.Macros) == 0 {
		return p
	}
	statements, _ := sqltext.Split(sql) // The run reports an error.
	var calls, own []string
	for _, statement := range statements {
		if name, _, isMacro := statement.Macro(); isMacro {
			own = append(own, name)
		}
		calls = append(calls, callNames(statement.Tokens)...)
	}
	if script != nil {
		p.use(script)
		for _, test := range script.Annotations.DataTests {
			if custom := d.Scripts[test.Script]; custom != nil {
				tokens, _ := sqltext.Tokenize(d.Source(custom))
				calls = append(calls, callNames(tokens)...)
			}
		}
	}
	for _, name := range calls {
		if !slices.Contains(own, name) {
			p.define(name)
		}
	}
	// DuckDB wants a macro to exist when another that calls it is defined, and looks it up again at each call.
	for _, name := range own {
		if macro, isShared := d.Macros[name]; isShared && p.seen[name] {
			kind := ""
			if _, body, _ := strings.Cut(strings.ToUpper(strings.Join(strings.Fields(macro.SQL), " ")), ") AS "); strings.HasPrefix(body, "TABLE") {
				kind = "TABLE "
			}
			macro.SQL = "DROP MACRO " + kind + sqltext.QuoteName("temp", name)
			p.snippets = append(p.snippets, macro.Snippet)
		}
	}
	return p
}

type prelude struct {
	*Deployment
	snippets []sqltext.Snippet
	given    map[string][]string
	// seen holds the names of macros, and the paths of libraries.
	seen map[string]bool
}

func (p *prelude) use(script *Script) {
	for _, use := range script.Annotations.Uses {
		if library := p.Scripts[use.Script]; library != nil && library.Library != nil {
			for _, name := range library.Library.Macros {
				p.define(name)
			}
		}
	}
}

func (p *prelude) define(name string) {
	macro, exists := p.Macros[name]
	if !exists || p.seen[name] {
		return
	}
	p.seen[name] = true
	if library := p.Scripts[macro.Library]; !p.seen[library.Path] {
		p.seen[library.Path] = true
		p.snippets = append(p.snippets, library.Library.Setup...)
		defer p.use(library)
	}
	for _, called := range macro.Calls {
		p.define(called)
	}
	p.snippets, p.given[macro.Library] = append(p.snippets, macro.Snippet), append(p.given[macro.Library], name)
}

// BlockingErrors are the problems that stop a script from running: its own, and those of the libraries that it needs.
func (d *Deployment) BlockingErrors(script *Script) []diagnostic.Diagnostic {
	problems := slices.Clone(script.Errors)
	for _, use := range script.Annotations.Uses {
		if library := d.Scripts[use.Script]; library == nil || library.Library == nil {
			problems = append(problems, diagnostic.Diagnostic{
				Code: diagnostic.InvalidDefinition, File: script.File, Line: use.Line, Severity: diagnostic.Error, Message: "there is no macro library " + use.Script, Fix: "create it, or remove the line",
			})
		}
	}
	for _, library := range slices.Sorted(maps.Keys(d.MacrosOf(script))) {
		problems = append(problems, d.Scripts[library].Errors...)
	}
	return problems
}

// addMacroReads counts what a script's macros read among its own reads, so that they trigger it.
func (c *compiler) addMacroReads(u *unit) {
	if u.Language != DuckDB {
		return
	}
	u.prelude = c.Prelude(u.Script, u.source)
	called := &prelude{Deployment: c.Deployment, given: map[string][]string{}, seen: map[string]bool{}}
	for _, library := range c.Scripts {
		// Only macros are followed here: a whole library that is merely used reads nothing.
		called.seen[library.Path] = library.Library != nil
	}
	tokens, _ := sqltext.Tokenize(u.source)
	scope := c.scopeOf(u)
	for _, snippet := range u.prelude {
		if name, _, isMacro := snippet.Statement().Macro(); isMacro {
			scope.Macros = append(scope.Macros, name)
		}
	}
	if u.facts.ReadsUnknown && len(scope.Macros) > 0 {
		u.facts.ReadsUnknown = infer.DuckDB(u.source, scope).ReadsUnknown
	}
	for _, call := range tokens.Calls() {
		known := len(called.snippets)
		called.define(strings.ToLower(call.Value()))
		for _, snippet := range called.snippets[known:] {
			facts := infer.DuckDB(snippet.SQL, scope)
			u.facts.ReadsUnknown = u.facts.ReadsUnknown || facts.ReadsUnknown
			u.facts.CallsLakeMacro = u.facts.CallsLakeMacro || facts.CallsLakeMacro
			for _, use := range facts.Uses {
				use.Line = call.Line
				u.facts.Uses = append(slices.Clip(u.facts.Uses), use)
			}
		}
	}
}
