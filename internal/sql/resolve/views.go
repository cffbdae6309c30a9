package resolve

import (
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// OwnAliasPrefix begins the name under which an engine keeps a lake attached. A stored view has that name for ducklake.<lake>.
const OwnAliasPrefix = "_ducklake_"

// ViewRead is one thing that a stored view reads. It is zero for anything but a table or a view, such as a file or the clock.
type ViewRead struct {
	// Tables are those that its name may stand for, the likeliest first. Only the view's reader says which database an alias is.
	Tables []assets.Asset
	// Lake is set if the name leads to another lake, whatever the reader has attached.
	Lake string
}

// ViewReads resolves the names in the query that a lake's catalog holds for a view.
func (s Scope) ViewReads(view assets.Asset, query string) (reads []ViewRead) {
	const own = "_millrace_own"
	lake, schema, _ := view.Table()
	statements, err := sqltext.Split(strings.ReplaceAll(query, "{DUCKLAKE_CATALOG}", own))
	if err != nil || len(statements) != 1 {
		return []ViewRead{{}}
	}
	r := Scope{Lakes: s.Lakes}.New(statements)
	r.Connect(own, Database{Kind: assets.Lake, Name: lake, Schema: schema})
	for _, reference := range r.Follow(statements[0]) {
		var read ViewRead
		if table, isAsset := reference.Table.Asset(); isAsset {
			read.Tables = append([]assets.Asset{table}, reference.Fallbacks...)
		}
		parts, _ := reference.name.Name(0)
		for _, other := range s.Lakes {
			if len(parts) < 2 || parts[0] == own || other == lake {
				continue
			}
			table := assets.NewTable(assets.Lake, other, strings.Join(parts[1:len(parts)-1], "."), parts[len(parts)-1])
			if read.Tables = append(read.Tables, table); strings.EqualFold(parts[0], OwnAliasPrefix+other) {
				read = ViewRead{Tables: []assets.Asset{table}, Lake: other}
				break
			}
		}
		reads = append(reads, read)
	}
	if tokens := statements[0].Tokens; tokens.IsVolatile() || r.CallsLakeMacro(tokens) {
		reads = append(reads, ViewRead{})
	}
	return reads
}
