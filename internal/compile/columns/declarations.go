package columns

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// checkDeclarations compares the columns that a managed script's annotations name with those of its query.
// Unless they are certain, they come from the table as it is, and the next file may bring others.
func (a *analyser) checkDeclarations(ctx context.Context, s *script, queried []lake.Column, certain bool) {
	severity, m := diagnostic.Warning, s.managed
	if certain {
		severity = diagnostic.Error
	}
	for _, name := range slices.Concat(m.Keys, m.Track, strings.FieldsFunc(m.OrderBy, func(rune) bool { return false })) {
		a.requireColumn(s.Script, severity, m.Line, "the query", queried, name)
	}
	for _, name := range []string{"valid_from", "valid_to", "is_current"} {
		if _, taken := find(queried, name); taken && certain && m.Strategy.Properties().KeepsHistory {
			a.report(s.Script, diagnostic.Error, m.Line, fmt.Sprintf("the query has a column %q, which history adds itself", name), "rename the column, or leave it out")
		}
	}
	table := a.Schemas[m.Target]
	for _, test := range s.Annotations.DataTests {
		for _, name := range test.Columns {
			a.requireColumn(s.Script, severity, test.Line, m.Target.String(), table, name)
		}
		if target, known := a.Schemas[test.To.Asset]; known {
			a.requireColumn(s.Script, diagnostic.Warning, test.Line, test.To.Asset.String(), target, test.To.Name)
		}
	}
	for _, declared := range s.Annotations.Columns {
		a.requireColumn(s.Script, diagnostic.Warning, declared.Line, m.Target.String(), table, declared.Name)
	}
	if len(s.Annotations.Measures)+len(s.Annotations.Dimensions) > 0 {
		a.checkMetrics(ctx, s, table)
	}
}

func (a *analyser) requireColumn(node *deploy.Script, severity diagnostic.Severity, line int, owner string, columns []lake.Column, name string) {
	if _, has := find(columns, name); has {
		return
	}
	var names []string
	for _, column := range columns {
		names = append(names, column.Name)
	}
	fix := spelling.Suggest(name, names, "name one of "+strings.Join(names, ", "))
	a.report(node, severity, line, fmt.Sprintf("%s has no column %q", owner, name), fix)
}

// checkMetrics only warns, since a wrong measure harms no run.
func (a *analyser) checkMetrics(ctx context.Context, s *script, table []lake.Column) {
	metrics := slices.Concat(s.Annotations.Measures, s.Annotations.Dimensions)
	var expressions []string
	for _, metric := range metrics {
		expressions = append(expressions, deploy.MetricSQL(metric))
	}
	s.prelude = a.Prelude(s.Script, "SELECT "+strings.Join(expressions, ", "))
	b, end, err := a.connect(ctx, s)
	if err != nil {
		return
	}
	defer end()
	if err := b.exec(ctx, b.createTable("TEMP TABLE measured", table)); err != nil {
		return
	}
	for i, metric := range metrics {
		query := "SELECT " + expressions[i] + " FROM measured"
		if i < len(s.Annotations.Measures) {
			query += " GROUP BY ()"
		} else {
			query += " GROUP BY 1"
		}
		_, err := b.describe(ctx, query)
		switch {
		case err == nil:
		case duckerr.GroupedAggregate.In(err.Error()):
			a.report(s.Script, diagnostic.Warning, metric.Line, "the dimension "+metric.Name+" is an aggregate", "make it a measure")
		case duckerr.NotAggregated.In(err.Error()):
			// One with no call at all has had its warning.
			if tokens, _ := sqltext.Expression(metric.Expression); len(tokens.Calls()) > 0 {
				a.report(s.Script, diagnostic.Warning, metric.Line, "the measure "+metric.Name+" is not an aggregate", "wrap it in one, such as sum(…), or make it a dimension")
			}
		default:
			if _, cause, fix := b.explain(sqltext.Statement{}, err); cause != "" {
				a.report(s.Script, diagnostic.Warning, metric.Line, metric.Name+": "+cause, fix)
			}
		}
	}
}
