package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/millrace/millrace/pkg/diagnostic"
)

func (a *app) printJSON(value any) error {
	encoder := json.NewEncoder(a.stdout)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// report prints a result: the value under --json, and otherwise the text.
func (a *app) report(value any, format string, args ...any) error {
	if a.json {
		return a.printJSON(value)
	}
	_, err := fmt.Fprintf(a.stdout, format+"\n", args...)
	return err
}

// reportTable is report for a table. With no rows it prints ifEmpty, if that is set.
func (a *app) reportTable(value any, ifEmpty string, rows [][]string, header ...string) error {
	if a.json || len(rows) == 0 && ifEmpty != "" {
		return a.report(value, "%s", ifEmpty)
	}
	return printTable(a.stdout, header, rows)
}

// say prints progress to standard error.
func (a *app) say(format string, args ...any) { fmt.Fprintln(a.screen, fmt.Sprintf(format, args...)) }

func (a *app) printProblems(problems []diagnostic.Diagnostic) {
	for _, problem := range problems {
		a.say("%s", printable(problem.String()))
	}
}

// printTable aligns the rows under a header.
func printTable(out io.Writer, header []string, rows [][]string) error {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{header}, rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = oneLine(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(aligned.String()) {
		if _, err := fmt.Fprintln(out, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

// printable keeps users' text from sending control codes to the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

var lineBreaks = strings.NewReplacer("\n", `\n`, "\t", `\t`)

func oneLine(text string) string { return lineBreaks.Replace(printable(text)) }

func indent(text string) string {
	return "  " + strings.ReplaceAll(strings.TrimRight(text, "\n"), "\n", "\n  ")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func durationText(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return d.Round(time.Second).String()
}
