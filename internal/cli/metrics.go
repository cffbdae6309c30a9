package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
)

func (a *app) metricsCommand() *cobra.Command {
	return group("metrics", "List and compute declared measures",
		a.command("list", "List the measures and dimensions of each table", "millrace metrics list", cobra.NoArgs, func([]string) error { return a.listMetrics() }),
		a.metricsQueryCommand())
}

func (a *app) listMetrics() error {
	all, err := localOrRemote(a, a.compile,
		func(d *deploy.Deployment) ([]api.Metrics, error) { return d.Metrics(), nil },
		func(t target) ([]api.Metrics, error) { return t.Metrics(a.ctx) })
	if err != nil {
		return err
	}
	var rows [][]string
	for _, m := range all {
		for i, metric := range slices.Concat(m.Measures, m.Dimensions) {
			kind, definition := "measure", metric.Expression
			if i >= len(m.Measures) {
				kind = "dimension"
			}
			if metric.Where != "" {
				definition += " where " + metric.Where
			}
			rows = append(rows, []string{m.Table.String(), kind, metric.Name, definition})
		}
	}
	return a.reportTable(all, "No script declares a measure or a dimension.", rows, "TABLE", "KIND", "NAME", "DEFINITION")
}

func (a *app) metricsQueryCommand() *cobra.Command {
	var request api.MetricsRequest
	var asCSV bool
	c := a.command("query <table>", "Compute measures, by dimensions", `millrace metrics query orders --measure revenue --by month --where "region = 'north'"`,
		cobra.ExactArgs(1), func(args []string) error {
			if request.Table = args[0]; asCSV && a.json {
				return program.Usagef("choose one of --csv and --json")
			}
			return a.withTarget(hostOptions{warmEngine: true}, func(t target) (err error) {
				if request.Files, err = a.workingTree(t); err != nil {
					return err
				}
				result, err := t.QueryMetrics(a.ctx, request)
				if err != nil {
					return err
				}
				return a.printRows(result, asCSV)
			})
		})
	flags := c.Flags()
	flags.StringArrayVar(&request.Measures, "measure", nil, "a measure to compute; repeats")
	flags.StringArrayVar(&request.By, "by", nil, "a dimension to group by; repeats")
	flags.StringArrayVar(&request.Where, "where", nil, "an SQL condition on columns and dimensions; repeats")
	flags.BoolVar(&asCSV, "csv", false, "print CSV")
	return c
}
