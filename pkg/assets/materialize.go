package assets

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// This file parses the lines that describe a script's table: how it is written, tested and measured.

func (p *parser) materialize(rest string) error {
	m := &Materialize{Strategy: Replace, Line: p.line}
	var appends, history bool
	if mode, after := cutWord(rest); mode == "manual" || mode == "scd2" {
		m.Manual, history, rest = mode == "manual", mode == "scd2", after
	}
	var err error
	if m.Target, rest, err = cutAsset(rest); err != nil {
		return err
	}
	if err := m.checkTarget(); err != nil {
		return err
	}
	err = parseOptions(rest, options{
		"append":      setFlag(&appends),
		"history":     setFlag(&history),
		"key=":        setColumns(&m.Keys),
		"track=":      setColumns(&m.Track),
		"order_by=":   setText(&m.OrderBy),
		"quarantine=": m.Quarantine.parse,
		"deletes=": func(text string) error {
			m.CloseDeletes = true
			return oneOf("value of deletes=", text, []string{"close"})
		},
		"refresh=": func(text string) error {
			m.Refresh = text
			return oneOf("value of refresh=", text, []string{"auto", "full", "incremental"})
		},
		"on_schema_change=": func(text string) error {
			m.OnSchemaChange = text
			return oneOf("value of on_schema_change=", text, []string{"warn", "fail", "sync", "add", "ignore"})
		},
	})
	eachTable := m.Target.IsForEachTable()
	if err == nil && eachTable {
		err = m.checkForEachTable()
	}
	switch {
	case err != nil:
		return err
	case m.Keys == nil && history && !eachTable:
		return errors.New("history needs key=<column>")
	case m.Keys == nil && m.OrderBy != "":
		return errors.New("order_by= needs key=<column>")
	case !history && (m.Track != nil || m.CloseDeletes):
		return errors.New("track= and deletes= need history")
	case history:
		m.Strategy = History
	case appends:
		m.Strategy = Append
	case m.Keys != nil, eachTable:
		m.Strategy = Merge
	}
	switch {
	case m.Manual && rest != "":
		p.report(diagnostic.Warning, p.line, fmt.Sprintf("%q has no effect, because with manual the script writes the table itself", rest), "remove it, or remove manual")
	case appends && history:
		p.report(diagnostic.Warning, p.line, "append has no effect beside history", "remove one of the two")
	case appends && m.Keys != nil:
		p.report(diagnostic.Warning, p.line, "key= has no effect beside append, so rows with the same key pile up", "remove append to merge by key, or remove key=")
		m.Keys = nil
	case m.Refresh != "" && m.Strategy != Replace:
		p.report(diagnostic.Warning, p.line, "refresh= has no effect beside append or key=, which load each input as it comes", "remove it")
	}
	p.Materialize = m
	return nil
}

func (m *Materialize) checkTarget() error {
	_, _, table := m.Target.Table()
	switch {
	case m.Target.Kind == Relation && !m.Manual:
		return fmt.Errorf("a script writes a dbt relation itself, so the line must say manual: materialize manual %s", m.Target)
	case m.Target.Kind != Relation && m.Target.Kind != Lake:
		return fmt.Errorf("%s is not a lake table; other outputs need no line, and are inferred from the script", m.Target)
	case m.Target.Kind == Lake && table == "":
		return fmt.Errorf("%s names a lake but no table", m.Target)
	case strings.ContainsAny(m.Target.Path, "*?"):
		return fmt.Errorf("%s is a glob, not one table", m.Target)
	case m.Target.Kind == Lake:
		return checkTokens(m.Target)
	}
	return nil
}

const columnSyntax = `("[^"]+"|[^\s",=]+)`

var (
	testTypes        = []string{"unique", "not_null", "accepted_values", "relationships", "min_rows"}
	testSeverity     = regexp.MustCompile(`\s+severity=(\S*)$`)
	oneColumn        = regexp.MustCompile(`^` + columnSyntax + `$`)
	columnList       = regexp.MustCompile(`^` + columnSyntax + `(\s*,\s*` + columnSyntax + `)*$`)
	columnAndValues  = regexp.MustCompile(`^` + columnSyntax + `\s*=\s*(.+)$`)
	columnAndTarget  = regexp.MustCompile(`^` + columnSyntax + `\s*->\s*(\S+)$`)
	columnAndSources = regexp.MustCompile(`^` + columnSyntax + `\s*<-\s*(.+)$`)
	leadingValue     = regexp.MustCompile(`^('(?:[^']|'')*'|"(?:[^"]|"")*"|'[^,]*'|"[^,]*"|[^,'"\s][^,]*?)\s*(?:,\s*|$)`)
	nameAndBody      = regexp.MustCompile(`^([^\s=]+)\s*=\s*(.*)$`)
)

func (p *parser) dataTest(rest string) error {
	test := DataTest{Line: p.line}
	if severity := testSeverity.FindStringSubmatch(rest); severity != nil {
		if err := oneOf("severity", severity[1], []string{"warn", "error"}); err != nil {
			return err
		}
		test.Warn, rest = severity[1] == "warn", strings.TrimSuffix(rest, severity[0])
	}
	if isScriptPath(rest) {
		test.Type, test.Script = "custom", rest
	} else {
		test.Type, rest = cutWord(rest)
		if err := test.parseArguments(rest); err != nil {
			return err
		}
	}
	p.DataTests = append(p.DataTests, test)
	return nil
}

func (t *DataTest) parseArguments(text string) (err error) {
	switch t.Type {
	case "unique":
		if !columnList.MatchString(text) {
			return errors.New("unique takes a column, or several with commas between them")
		}
		t.Columns, err = parseColumns(text)
	case "not_null":
		if !oneColumn.MatchString(text) {
			return errors.New("not_null takes one column")
		}
		t.Columns = []string{unquote(text)}
	case "accepted_values":
		parts := columnAndValues.FindStringSubmatch(text)
		if parts == nil {
			return errors.New("accepted_values takes a column, then =, then the values")
		}
		t.Columns = []string{unquote(parts[1])}
		t.Values, err = parseValues(parts[2])
	case "relationships":
		parts := columnAndTarget.FindStringSubmatch(text)
		if parts == nil {
			return errors.New("relationships takes a column, then ->, then the column that it refers to")
		}
		t.Columns = []string{unquote(parts[1])}
		if t.To, err = parseColumnRef(parts[2]); err == nil && t.To.Asset.Kind != Lake && t.To.Asset.Kind != DataTable {
			return fmt.Errorf("%s is not a table of a lake or a data table", t.To.Asset)
		}
	case "min_rows":
		t.MinRows, err = parseCount(text, 0)
	default:
		return oneOf("test", t.Type, testTypes)
	}
	return err
}

func parseValues(list string) ([]string, error) {
	var values []string
	for list != "" {
		value := leadingValue.FindStringSubmatch(list)
		if value == nil {
			return nil, unexpected(list)
		}
		text := unquote(value[1])
		if quote := value[1][:1]; text != value[1] {
			text = strings.ReplaceAll(text, quote+quote, quote)
		}
		values, list = append(values, text), list[len(value[0]):]
	}
	return values, nil
}

// parseColumnRef reads <uri>.<column>.
func parseColumnRef(text string) (Column, error) {
	dot := strings.LastIndex(text, ".")
	if dot <= strings.LastIndex(text, "/") || !oneColumn.MatchString(text[dot+1:]) {
		return Column{}, fmt.Errorf("%q is not an asset's URI followed by .<column>", text)
	}
	asset, err := Parse(text[:dot])
	return Column{asset, unquote(text[dot+1:])}, err
}

func (p *parser) column(rest string) error {
	parts := columnAndSources.FindStringSubmatch(rest)
	if parts == nil {
		return errors.New("it takes a column, then <-, then the columns that it comes from")
	}
	lineage := Lineage{Name: unquote(parts[1]), Line: p.line}
	for ref := range strings.SplitSeq(parts[2], ",") {
		source, err := parseColumnRef(strings.TrimSpace(ref))
		if err != nil {
			return err
		}
		lineage.From = append(lineage.From, source)
	}
	p.Columns = append(p.Columns, lineage)
	return nil
}

func (p *parser) measure(rest string) error {
	metric, err := p.parseMetric(rest)
	if err != nil {
		return err
	}
	if at := indexWhere(metric.Expression); at >= 0 {
		body := metric.Expression
		metric.Expression, metric.Where = strings.TrimSpace(body[:at]), strings.TrimSpace(body[at+len("where"):])
		if metric.Expression == "" || metric.Where == "" {
			return errors.New("where needs an aggregate before it and a condition after it")
		}
	}
	p.Measures = p.addMetric(p.Measures, metric)
	return nil
}

func (p *parser) dimension(rest string) error {
	metric, err := p.parseMetric(rest)
	if err == nil {
		p.Dimensions = p.addMetric(p.Dimensions, metric)
	}
	return err
}

func (p *parser) parseMetric(text string) (Metric, error) {
	parts := nameAndBody.FindStringSubmatch(text)
	if parts == nil || parts[2] == "" {
		return Metric{}, errors.New("it takes a one-word name, then =, then an expression")
	}
	return Metric{Name: parts[1], Expression: parts[2], Line: p.line}, nil
}

func (p *parser) addMetric(metrics []Metric, metric Metric) []Metric {
	i := slices.IndexFunc(metrics, func(other Metric) bool { return other.Name == metric.Name })
	if i < 0 {
		return append(metrics, metric)
	}
	p.report(diagnostic.Warning, p.line, fmt.Sprintf("%s is already declared on line %d, which is the one that counts", metric.Name, metrics[i].Line), "rename or remove one of the two")
	return metrics
}

var expressionPiece = regexp.MustCompile(`'[^']*'|"[^"]*"|[\pL\pN_.]+|[()]`)

// indexWhere finds the first "where" outside quotes and parentheses, or returns -1.
func indexWhere(expression string) int {
	depth := 0
	for _, at := range expressionPiece.FindAllStringIndex(expression, -1) {
		switch piece := expression[at[0]:at[1]]; {
		case piece == "(":
			depth++
		case piece == ")":
			depth--
		case depth == 0 && strings.EqualFold(piece, "where"):
			return at[0]
		}
	}
	return -1
}
