package deploy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const addPartitioned = "add a line such as `-- partitioned daily`"

// checkWrites applies the rules of materialize, data_test and a DuckDB script's partitions.
func (c *compiler) checkWrites(u *unit) {
	a := u.Annotations
	if m := a.Materialize; m != nil {
		c.checkMaterialize(u, *m)
	}
	for _, test := range a.DataTests {
		switch _, _, table := test.To.Asset.Table(); {
		case test.Type == "custom":
			c.checkCustomTest(u, test)
		case test.Type != "relationships":
		case table == "" || strings.ContainsAny(table, "*?"):
			c.fail(u, test.Line, fmt.Sprintf("%s is not one table", test.To.Asset), "write the target as ducklake://<lake>/<table>.<column>")
		case a.Partitioned == nil && strings.Contains(test.To.Asset.Path, assets.PartitionToken):
			c.fail(u, test.Line, "the test refers to "+assets.PartitionToken+", but the script is not partitioned", addPartitioned)
		}
	}
	// Any other script may be the test of one that is partitioned.
	if u.Language == DuckDB && u.Annotations.Pipeline {
		c.report(u, partitionProblems(u, u.source)...)
	}
}

func (c *compiler) checkMaterialize(u *unit, m assets.Materialize) {
	partitioned := u.Annotations.Partitioned != nil
	switch policy := "on_schema_change=" + m.OnSchemaChange; {
	case !partitioned && strings.Contains(m.Target.Path, assets.PartitionToken):
		c.fail(u, m.Line, "the target has "+assets.PartitionToken+", but the script is not partitioned", addPartitioned+", or name one table")
	case m.Manual:
		return
	case m.Strategy.Properties().KeepsHistory && m.OnSchemaChange == "sync":
		c.warn(u, m.Line, policy+" has no effect on a history table, whose old versions would lose their columns", "use on_schema_change=add, or remove the option")
	case m.Strategy.Properties().Replaces && !partitioned && slices.Contains([]string{"fail", "add"}, m.OnSchemaChange):
		c.warn(u, m.Line, policy+" has no effect, because the replace of a whole table always takes the query's columns", "name the columns in the query, and remove the option")
	}
	if u.readable && u.Language == DuckDB {
		if problem := c.InputsOf(u.Script).Problem; problem != nil {
			c.fail(u, problem.Line, problem.Message, problem.Fix)
		}
	}
	statements, _ := sqltext.Split(u.source) // Its errors are reported with the syntax.
	for _, statement := range statements {
		if attach, ok := sqltext.ParseAttach(statement); ok && strings.EqualFold(attach.Alias, sqltext.TargetLake) {
			c.fail(u, statement.Line, sqltext.TargetLake+" already stands for the lake that the script writes", "remove this ATTACH, or choose another name")
		}
	}
}

// checkCustomTest also makes the test's text part of the script's hash, since it decides what a run does.
func (c *compiler) checkCustomTest(u *unit, test assets.DataTest) {
	script, m := c.Scripts[test.Script], u.Annotations.Materialize
	if script == nil || m == nil {
		return
	}
	source := c.Source(script)
	u.Hash = digest([]string{u.Hash, source})
	fail := func(line int, message, fix string) {
		c.fail(u, test.Line, fmt.Sprintf("the test %s:%d cannot run: %s", script.File, line, message), fix)
	}
	if script.Language != DuckDB {
		fail(1, fmt.Sprintf("only a DuckDB script can be a test, and this one is %s", script.Language), "write one SELECT, which gives the rows that are wrong")
		return
	}
	query, err := sqltext.SplitTest(source)
	if fault, ok := diagnostic.As(err, diagnostic.InvalidSQL); ok {
		fail(fault.Line, fault.Message, fault.Fix)
		return
	}
	readsTarget := slices.Contains(script.Reads, m.Target) || slices.ContainsFunc(script.Reads, m.Target.MayName)
	for i := range query.Tokens {
		readsTarget = readsTarget || query.Tokens.IsTargetLake(i)
	}
	if _, schema, table := m.Target.Table(); !readsTarget {
		fail(query.Line, "it does not read the table under test", "read it as "+sqltext.TargetLake+"."+strings.TrimPrefix(schema+"."+table, "main."))
	}
	for _, fault := range partitionProblems(u, source) {
		if fault.IsError() {
			fail(fault.Line, fault.Message, fault.Fix)
		}
	}
}

// partitionProblems finds the uses of {partition} and wm_partition in SQL that u's partitions, or lack of any, cannot serve.
func partitionProblems(u *unit, source string) (faults []diagnostic.Diagnostic) {
	p := u.Annotations.Partitioned
	report := func(severity diagnostic.Severity, token sqltext.Token, message, fix string) {
		faults = append(faults, diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, Line: token.Line, Severity: severity, Message: message, Fix: fix})
	}
	tokens, _ := sqltext.Tokenize(source) // Its errors are reported with the syntax.
	if i := tokens.CallOf(sqltext.PartitionMacro); i >= 0 && !tokens.At(i-1).Is("MACRO", "FUNCTION") {
		if p == nil {
			report(diagnostic.Error, tokens[i], sqltext.PartitionMacro+" exists only in a partitioned script", addPartitioned)
		} else if p.IsDynamic() {
			report(diagnostic.Error, tokens[i], sqltext.PartitionMacro+" does not exist for dynamic partitions, whose keys are not times", "compare the key's column itself with "+assets.PartitionToken)
		}
	}
	for i, token := range tokens {
		inString := token.Kind == sqltext.String && strings.Contains(token.Text, assets.PartitionToken)
		isURI := inString && strings.HasPrefix(token.Value(), "s3://")
		switch {
		case !inString && !tokens.IsPartition(i):
		case p != nil:
			if tokens.At(i-1).Is("TIMESTAMP", "TIMESTAMPTZ", "DATE") && p.Format == "" && p.Kind != "daily" && !p.IsDynamic() && (!inString || token.Value() == assets.PartitionToken) {
				report(diagnostic.Warning, token, fmt.Sprintf("the key of a %s partition is not a %s", p.Kind, strings.ToUpper(tokens[i-1].Text)),
					fmt.Sprintf("write %s(<column>) = %s", sqltext.PartitionMacro, assets.PartitionToken))
			}
		case isURI && u.loadsEveryPartition(token.Value()):
		case inString && !isURI:
			report(diagnostic.Warning, token, assets.PartitionToken+" stays as it is, because the script is not partitioned", addPartitioned)
		default:
			report(diagnostic.Error, token, assets.PartitionToken+" has no value, because the script is not partitioned", addPartitioned)
		}
	}
	return faults
}

// loadsEveryPartition is true of a managed script with an on line for the URI, to which {partition} is a glob.
func (u *unit) loadsEveryPartition(uri string) bool {
	asset, err := assets.Parse(uri)
	m := u.Annotations.Materialize
	return err == nil && m != nil && !m.Manual && slices.ContainsFunc(u.Annotations.On, func(input assets.Input) bool {
		return input.Asset.IsPattern() && input.Asset.Overlaps(asset)
	})
}
