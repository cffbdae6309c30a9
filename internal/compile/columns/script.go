package columns

import (
	"cmp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// lakePrefix starts the name of the database that stands for ducklake.<lake>.
const lakePrefix = "ducklake."

// anyKey stands for a partition.
const anyKey = "2000-01-01"

// script is a DuckDB node in plain SQL: without Millrace's names, tokens and arguments.
type script struct {
	*deploy.Script
	// managed is nil unless the last statement's rows are written to a table.
	managed    *assets.Materialize
	prelude    []sqltext.Snippet
	statements []sqltext.Statement
	// stores holds what each database stands for, by its name in lower case.
	stores map[string]store
	types  map[string]string
	// readsRecords is set if trigger_events has the columns of a broker's messages.
	readsRecords bool
}

type store struct {
	kind         assets.Kind
	name, schema string
}

func readScript(d *deploy.Deployment, node *deploy.Script) *script {
	source := d.Source(node)
	s := &script{Script: node, prelude: d.Prelude(node, source), stores: map[string]store{}, types: map[string]string{}}
	if m := node.Annotations.Materialize; m != nil && !m.Manual {
		s.managed = m
	}
	s.readsRecords = node.NamesEvents && !d.HasCDCTrigger(node)
	for _, param := range node.Params {
		if !param.Object {
			s.types[strings.ToLower(param.Name)] = param.Type
		}
	}
	// The node has no errors, so it splits.
	statements, _ := sqltext.Split(sqltext.WithPartition(source, anyKey))
	for _, statement := range statements {
		if attach, isAttach := sqltext.ParseAttach(statement); isAttach {
			s.stores[strings.ToLower(attach.Alias)] = store{attach.Kind, attach.Name, attach.Schema}
		} else {
			s.statements = append(s.statements, s.plain(statement))
		}
	}
	return s
}

// plain rewrites a statement, and keeps its lines.
func (s *script) plain(statement sqltext.Statement) sqltext.Statement {
	var edits []sqltext.Edit
	tokens := statement.Tokens
	_, ownsName := s.stores[string(assets.Lake)]
	for i, token := range tokens {
		switch parts, _ := tokens.Name(i); {
		case token.Kind == sqltext.Param:
			edits = append(edits, sqltext.Edit{Start: token.Offset, End: token.End(), Text: s.standIn(token.Value())})
		case len(parts) > 1 && strings.EqualFold(parts[0], string(assets.Lake)) && !ownsName && !tokens.At(i-1).Is("."):
			s.stores[lakePrefix+strings.ToLower(parts[1])] = store{kind: assets.Lake, name: parts[1]}
			edits = append(edits, sqltext.Edit{Start: token.Offset, End: tokens[i+2].End(), Text: sqltext.QuoteName(lakePrefix + parts[1])})
		}
	}
	return sqltext.Snippet{Line: statement.Line, SQL: statement.Apply(edits)}.Statement()
}

// standIn is a value of an argument's type.
func (s *script) standIn(argument string) string {
	if kind := s.types[strings.ToLower(argument)]; kind != "" {
		return "CAST(NULL AS " + kind + ")"
	}
	return "(NULL)"
}

// resolve finds the asset that a table's name stands for. current is the target of the last USE.
func (s *script) resolve(parts []string, current store) (assets.Asset, bool) {
	if named, isStore := s.stores[strings.ToLower(parts[0])]; isStore && len(parts) > 1 {
		current, parts = named, parts[1:]
	}
	if current.kind != assets.Lake && current.kind != assets.DataTable || len(parts) > 2 {
		return assets.Asset{}, false
	}
	schema := cmp.Or(strings.Join(parts[:len(parts)-1], ""), current.schema)
	return assets.NewTable(current.kind, current.name, schema, parts[len(parts)-1]), true
}

// creation is a CREATE TABLE or CREATE VIEW whose columns come from a query.
type creation struct {
	name      []string
	temporary bool
	// query is the offset of the query within the statement's text.
	query int
}

func readCreation(statement sqltext.Statement) (c creation, ok bool) {
	tokens, i := statement.Tokens, 1
	for ; tokens.At(i).Is("OR", "REPLACE", "TEMP", "TEMPORARY"); i++ {
		c.temporary = c.temporary || tokens[i].Is("TEMP", "TEMPORARY")
	}
	if !tokens[0].Is("CREATE") || !tokens.At(i).Is("TABLE", "VIEW") {
		return c, false
	}
	for i++; tokens.At(i).Is("IF", "NOT", "EXISTS"); {
		i++
	}
	if c.name, i = tokens.Name(i); len(c.name) == 0 || !tokens.At(i).Is("AS") || i+1 == len(tokens) {
		return c, false
	}
	c.query = tokens[i+1].Offset - statement.Offset
	return c, true
}

func (s *script) writes(asset assets.Asset) bool { return slices.Contains(s.Writes, asset) }
