package cli

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/millrace/millrace/internal/app/program"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/api"
)

func (a *app) queryCommand() *cobra.Command {
	var request api.QueryRequest
	var asCSV bool
	c := a.command("query <sql>", "Run SQL on the lake; - reads it from standard input",
		`millrace query "FROM ducklake.main.orders LIMIT 5"`+"\n  "+`millrace query --write "ALTER TABLE orders ADD COLUMN note TEXT"`,
		cobra.ExactArgs(1), func(args []string) (err error) {
			if asCSV && a.json {
				return program.Usagef("choose one of --csv and --json")
			}
			if request.SQL = args[0]; request.SQL == "-" {
				text, err := a.readInput(deploy.MaxScriptBytes)
				if err != nil {
					return err
				}
				request.SQL = string(text)
			}
			return a.withTarget(hostOptions{warmEngine: true}, func(t target) error {
				if t.session != nil {
					request.Dir, _ = os.Getwd()
				}
				result, err := t.Query(a.ctx, request)
				if err != nil {
					return err
				}
				for _, note := range result.Notes {
					fmt.Fprintln(a.stderr, note)
				}
				return a.printRows(result, asCSV)
			})
		})
	c.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	c.Flags().BoolVar(&request.Write, "write", false, "allow changes; they make downstream nodes due")
	return c
}

func (a *app) printRows(result api.QueryResult, asCSV bool) error {
	if a.json {
		return a.printJSON(result.Rows)
	}
	var objects []map[string]json.RawMessage
	if err := json.Unmarshal(result.Rows, &objects); err != nil {
		return err
	}
	null := "NULL"
	if asCSV {
		null = ""
	}
	rows := make([][]string, len(objects))
	for i, object := range objects {
		for _, column := range result.Columns {
			rows[i] = append(rows[i], cellText(object[column], null))
		}
	}
	switch {
	case asCSV:
		return csv.NewWriter(a.stdout).WriteAll(append([][]string{result.Columns}, rows...))
	case len(result.Columns) == 0:
		return nil
	}
	return printTable(a.stdout, result.Columns, rows)
}

func cellText(value json.RawMessage, null string) (text string) {
	if string(value) == "null" {
		return null
	}
	if json.Unmarshal(value, &text) == nil {
		return text
	}
	return string(value)
}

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
