package session

import (
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/engine/confine"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// readingVerbs begin the statements, other than queries, that write no database.
var readingVerbs = []string{
	"ATTACH", "DETACH", "USE", "SET", "RESET", "INSTALL", "LOAD", "FORCE", "DESCRIBE", "DESC", "SHOW", "SUMMARIZE",
	"PREPARE", "DEALLOCATE", "EXPORT",
}

// writeSet is what a statement may write. It errs towards too much, which costs
// only a lock, because a lake write that was missed would go unguarded.
type writeSet struct {
	lakes []*attachment
	// elsewhere covers any database that is neither a lake nor temporary.
	elsewhere bool
	deletes   bool
}

func (r *writeSet) add(other writeSet) {
	for _, a := range other.lakes {
		if !slices.Contains(r.lakes, a) {
			r.lakes = append(r.lakes, a)
		}
	}
	r.elsewhere, r.deletes = r.elsewhere || other.elsewhere, r.deletes || other.deletes
}

func (d *databases) writesOf(statement sqltext.Statement) writeSet {
	verb := statement.Verb()
	_, copiesOut := statement.CopyFile()
	if !confine.CallsWritingFunction(statement) {
		if statement.IsQuery() || slices.Contains(readingVerbs, verb) || verb == "CREATE" && statement.IsSetup() || copiesOut {
			return writeSet{}
		}
		if database := d.databaseOf(writtenName(statement)); database != "" {
			r := writeSet{deletes: verb != "CREATE" && verb != "COPY" && (verb != "INSERT" || statement.Mentions("conflict", "replace"))}
			if a := d.attached[database]; a == nil {
				r.elsewhere = true
			} else if !a.readOnly {
				r.lakes = []*attachment{a}
			}
			return r
		}
	}
	anything := writeSet{elsewhere: true, deletes: true}
	for _, alias := range slices.Sorted(maps.Keys(d.attached)) {
		if a := d.attached[alias]; !a.readOnly {
			anything.lakes = append(anything.lakes, a)
		}
	}
	return anything
}

// databaseOf gives the lower-case alias of the database in which a name resolves,
// or nothing if that is in doubt.
func (d *databases) databaseOf(name []string) string {
	if len(name) == 0 {
		return ""
	}
	first := strings.ToLower(name[0])
	lake, length := d.names.LakeOf(name)
	switch {
	case length > 0 && len(name) > length:
		if l, err := d.open(lake); err == nil {
			return strings.ToLower(l.Alias)
		}
		return ""
	case len(name) > 2, len(name) == 2 && d.attached[first] != nil:
		return first
	case len(name) == 2 && d.needsReset && d.attached[d.current] != nil:
		return "" // It is a schema of the lake, or something else that the script attached.
	}
	return d.current
}

// writtenName gives the name of what a statement creates, changes or drops, if that is plain to see.
func writtenName(statement sqltext.Statement) []string {
	tokens, i := statement.Tokens, 0
	if tokens.At(0).Is("WITH") {
		_, i = tokens.With(0)
	}
	skip := func(words ...string) (skipped bool) {
		for ; tokens.At(i).Is(words...); i++ {
			skipped = true
		}
		return skipped
	}
	switch {
	case skip("CREATE", "DROP", "ALTER"):
		skip("OR", "REPLACE")
		if !tokens.At(i).Is("TABLE", "VIEW", "SCHEMA", "MACRO", "FUNCTION") {
			return nil
		}
		i++
		skip("IF", "NOT", "EXISTS")
	case skip("INSERT", "MERGE"):
		skip("OR", "REPLACE", "IGNORE")
		skip("INTO")
	case skip("DELETE", "TRUNCATE"):
		skip("FROM", "TABLE")
	case skip("UPDATE"), skip("COPY") && !tokens.At(i).Is("FROM"):
	default:
		return nil
	}
	name, _ := tokens.Name(i)
	return name
}

func (d *databases) writesOfAll(steps []step) (all writeSet, err error) {
	defer func(current string) { d.current = current }(d.current)
	for _, st := range steps {
		if isCheckpoint(st.Statement) && len(d.attached) > 0 {
			return writeSet{}, diagnostic.ScriptError.New("CHECKPOINT cannot be used beside a lake, because it commits in a way that can lose files").WithLine(st.Line).
				WithFix("remove it, or call ducklake_merge_adjacent_files and the other maintenance functions one by one")
		}
		if st.Tokens.At(0).Is("USE", "SET", "RESET", "PRAGMA") && !st.Tokens.At(1).Is("VARIABLE") {
			d.current = ""
		}
		all.add(d.writesOf(st.Statement))
	}
	return all, nil
}

func isCheckpoint(statement sqltext.Statement) bool {
	return statement.Tokens[:min(2, len(statement.Tokens))].Has("CHECKPOINT") && statement.Tokens.At(0).Is("CHECKPOINT", "FORCE", "CALL")
}
