package deploy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// checkMetrics refuses measures and dimensions that are not one expression. Their columns are checked when queries are bound.
func (c *compiler) checkMetrics() {
	var sources []string
	var reports []func(diagnostic.Diagnostic)
	for _, u := range c.units {
		for i, metric := range slices.Concat(u.Annotations.Measures, u.Annotations.Dimensions) {
			tokens, isOne := sqltext.Expression(metric.Expression)
			_, isCondition := sqltext.Expression(metric.Where)
			switch {
			case !isOne || metric.Where != "" && !isCondition:
				c.fail(u, metric.Line, metric.Name+" is not one expression", "look for a comma, a semicolon, or a bracket or quote without its partner")
				continue
			case metric.Where != "" && (!tokens[0].IsName() || !tokens.At(1).Is("(") || tokens.Skip(1) != len(tokens)):
				c.fail(u, metric.Line, metric.Name+" has a where, so it must be a single aggregate call",
					"write it like sum(amount) where paid, or put FILTER (WHERE …) on each aggregate yourself")
				continue
			case i < len(u.Annotations.Measures) && len(tokens.Calls()) == 0:
				c.warn(u, metric.Line, "the measure "+metric.Name+" is not an aggregate", "wrap it in one, such as sum(…), or make it a dimension")
			}
			sources = append(sources, "SELECT "+MetricSQL(metric))
			reports = append(reports, func(p diagnostic.Diagnostic) {
				c.fail(u, metric.Line, metric.Name+": "+p.Message, "correct the expression")
			})
		}
	}
	// If the parser cannot be asked, checkSQL has said so.
	faults, _ := infer.CheckSyntax(sources)
	for i, problems := range faults {
		for _, problem := range problems {
			reports[i](problem)
		}
	}
}

// MetricSQL is a measure or a dimension as an item of a select list.
func MetricSQL(metric assets.Metric) string {
	if metric.Where != "" {
		return fmt.Sprintf("%s FILTER (WHERE %s)", sqltext.TrimComments(metric.Expression), sqltext.TrimComments(metric.Where))
	}
	return "(" + sqltext.TrimComments(metric.Expression) + ")"
}

// Metrics lists the tables with measures or dimensions. Of two scripts that declare a name for one table, the first counts.
func (d *Deployment) Metrics() []api.Metrics {
	all := []api.Metrics{}
	merge := func(known, more []assets.Metric) []assets.Metric {
		for _, metric := range more {
			if _, taken := metricNamed(known, metric.Name); !taken {
				known = append(known, metric)
			}
		}
		return known
	}
	for _, script := range d.NodesIn("") {
		a := script.Annotations
		if a.Materialize == nil || len(a.Measures)+len(a.Dimensions) == 0 {
			continue
		}
		i := slices.IndexFunc(all, func(m api.Metrics) bool { return m.Table == a.Materialize.Target })
		if i < 0 {
			i, all = len(all), append(all, api.Metrics{Table: a.Materialize.Target, Measures: []assets.Metric{}, Dimensions: []assets.Metric{}})
		}
		all[i].Measures, all[i].Dimensions = merge(all[i].Measures, a.Measures), merge(all[i].Dimensions, a.Dimensions)
	}
	slices.SortFunc(all, func(a, b api.Metrics) int { return assets.Compare(a.Table, b.Table) })
	return all
}

func metricNamed(metrics []assets.Metric, name string) (assets.Metric, bool) {
	if i := slices.IndexFunc(metrics, func(m assets.Metric) bool { return m.Name == name }); i >= 0 {
		return metrics[i], true
	}
	return assets.Metric{}, false
}

// MetricsQuery is the SQL that gives some measures by some dimensions. A condition may name columns and dimensions.
func MetricsQuery(m api.Metrics, measures, dimensions, conditions []string) (string, error) {
	if len(measures) == 0 {
		return "", diagnostic.InvalidArgument.New("no measure was asked for").WithFixf("pass --measure with %s", metricNames(m.Measures))
	}
	var items, positions, filters []string
	for i, name := range slices.Concat(dimensions, measures) {
		kind, declared := "measure", m.Measures
		if i < len(dimensions) {
			kind, declared, positions = "dimension", m.Dimensions, append(positions, fmt.Sprint(i+1))
		}
		metric, found := metricNamed(declared, name)
		if !found {
			return "", diagnostic.InvalidArgument.Errorf("%s has no %s %q", m.Table, kind, name).WithFixf("use %s", metricNames(declared))
		}
		items = append(items, MetricSQL(metric)+" AS "+sqltext.QuoteName(name))
	}
	for _, condition := range conditions {
		tokens, isOne := sqltext.Expression(condition)
		if !isOne {
			return "", diagnostic.InvalidArgument.Errorf("--where %q is not one condition", condition).WithFix("write it like region = 'north'; a quote inside text is doubled")
		}
		filters = append(filters, "("+sqltext.TrimComments(sqltext.Apply(condition, expandDimensions(m, tokens)))+")")
	}
	lake, schema, table := m.Table.Table()
	sql := fmt.Sprintf("SELECT %s FROM ducklake.%s", strings.Join(items, ", "), sqltext.QuoteName(lake, schema, table))
	if len(filters) > 0 {
		sql += " WHERE " + strings.Join(filters, " AND ")
	}
	if len(positions) > 0 {
		sql += fmt.Sprintf(" GROUP BY %s ORDER BY %[1]s", strings.Join(positions, ", "))
	}
	return sql, nil
}

// expandDimensions leaves a name alone where it is a function, a field, a type or a part of a date.
func expandDimensions(m api.Metrics, tokens sqltext.Tokens) (edits []sqltext.Edit) {
	for i, token := range tokens {
		dimension, isDimension := metricNamed(m.Dimensions, token.Value())
		before, after := tokens.At(i-1), tokens.At(i+1)
		if isDimension && token.IsName() && !before.Is(".", "::", "AS") && !after.Is("(", "FROM") && after.Kind != sqltext.String && !tokens.At(i-2).Is("INTERVAL") {
			edits = append(edits, sqltext.Edit{Start: token.Offset, End: token.End(), Text: MetricSQL(dimension)})
		}
	}
	return edits
}

func metricNames(metrics []assets.Metric) string {
	if len(metrics) == 0 {
		return "one, after declaring it in the table's script"
	}
	var names []string
	for _, metric := range metrics {
		names = append(names, metric.Name)
	}
	return "one of " + strings.Join(names, ", ")
}
