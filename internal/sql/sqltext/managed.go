package sqltext

import (
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Managed is the body of a script whose table is written for it.
type Managed struct {
	Setup []Statement
	Query Statement
}

// SplitManaged splits a managed body. It returns an error unless src is any number of setup
// statements followed by one query.
func SplitManaged(src string) (Managed, error) {
	statements, err := Split(src)
	if err != nil {
		return Managed{}, err
	}
	line := 1
	for i, statement := range statements {
		line = statement.Line
		switch {
		case statement.IsSetup():
		case statement.Verb() == "CREATE" && i < len(statements)-1:
			return Managed{}, diagnostic.InvalidSQL.New("CREATE is not allowed in a script with materialize, unless what it makes is temporary").WithLine(line).
				WithFix("write CREATE TEMP for a helper table, view or macro")
		case statement.Tokens.At(0).Is("SUMMARIZE", "DESCRIBE", "SHOW"):
			return Managed{}, diagnostic.InvalidSQL.New(statement.Verb()+" cannot be the query of a script with materialize").WithLine(line).
				WithFixf("write SELECT * FROM (%s …)", statement.Verb())
		case !statement.IsQuery():
			return Managed{}, diagnostic.InvalidSQL.Errorf("%s is not allowed in a script with materialize, which writes the table for you", statement.Verb()).WithLine(line).
				WithFix("keep one final SELECT, after any ATTACH, INSTALL, LOAD, SET, PRAGMA, USE or CREATE TEMP; " +
					"or remove the materialize line and write the table yourself")
		case i < len(statements)-1:
			return Managed{}, diagnostic.InvalidSQL.Errorf("a script with materialize ends with its one query, but this statement follows the query on line %d", line).WithLine(statements[i+1].Line).
				WithFix("move setup above the query, and turn an earlier query into a WITH clause or a CREATE TEMP TABLE")
		default:
			return Managed{Setup: statements[:i], Query: statement}, nil
		}
	}
	return Managed{}, diagnostic.InvalidSQL.New("a script with materialize has no query").WithLine(line).WithFix("end the script with the SELECT whose rows fill the table")
}

// TargetLake is the name by which a managed script and its tests know the lake that it writes.
const TargetLake = "_wm_target"

// IsTargetLake reports whether token i begins the name of something in TargetLake.
func (ts Tokens) IsTargetLake(i int) bool {
	return ts.At(i).IsName() && ts.At(i+1).Is(".") && !ts.At(i-1).Is(".") && strings.EqualFold(ts[i].Value(), TargetLake)
}

// SplitTest gives the query of a custom data test. It returns an error unless src is one query.
func SplitTest(src string) (Statement, error) {
	statements, err := Split(src)
	if err != nil {
		return Statement{}, err
	}
	const fix = "keep one SELECT, which gives the rows that are wrong"
	for i, statement := range statements {
		if i > 0 || !statement.IsQuery() {
			return Statement{}, diagnostic.InvalidSQL.New("a test script holds one query and nothing else").WithLine(statement.Line).WithFix(fix)
		}
	}
	if len(statements) == 0 {
		return Statement{}, diagnostic.InvalidSQL.New("the test script has no query").WithLine(1).WithFix(fix)
	}
	return statements[0], nil
}
