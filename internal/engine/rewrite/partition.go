package rewrite

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// WithPartition fills in {partition}, if the script is partitioned.
func WithPartition(p *engine.Partition, source string) string {
	if p == nil {
		return source
	}
	return sqltext.WithPartition(boundFilters(p, source), p.Key)
}

// boundFilters adds a range of dates to each condition wm_partition(column) = {partition}. The range
// rules out no row that the condition keeps, in any zone, but lets DuckDB skip the files of other periods.
func boundFilters(p *engine.Partition, source string) string {
	if p.Scheme.IsDynamic() {
		return source
	}
	period, err := p.Scheme.Period(p.Key)
	if err != nil || period.From.Year() < 2 || period.To.Year() > 9998 {
		return source
	}
	tokens, _ := sqltext.Tokenize(source) // An unclosed token is reported when the script is split.
	tokens = slices.DeleteFunc(tokens, func(t sqltext.Token) bool { return t.Kind == sqltext.Comment })
	var edits []sqltext.Edit
	for i, token := range tokens {
		if !token.Is(sqltext.PartitionMacro) || !tokens.At(i-1).Is("WHERE", "AND") || !tokens.At(i+1).Is("(") {
			continue
		}
		column, end := tokens.Name(i + 2)
		if column == nil || !tokens.At(end).Is(")") || !tokens.At(end+1).Is("=") || !tokens.IsPartition(end+2) {
			continue
		}
		if next := tokens.At(end + 5); next.Kind != 0 && !next.Is(")", ";", "AND", "OR", "GROUP", "ORDER", "QUALIFY", "LIMIT", "UNION") {
			continue
		}
		edits = append(edits, sqltext.Edit{Start: token.Offset, End: token.Offset, Text: fmt.Sprintf(
			"(typeof(%[1]s) NOT IN ('DATE', 'TIMESTAMP', 'TIMESTAMP WITH TIME ZONE') OR %[1]s BETWEEN '%[2]s' AND '%[3]s') AND ",
			sqltext.QuoteName(column...), period.From.AddDate(0, 0, -1).Format(time.DateOnly), period.To.AddDate(0, 0, 2).Format(time.DateOnly))})
	}
	return sqltext.Apply(source, edits)
}

// PartitionMacro returns the SQL that makes wm_partition, or nothing if none of the statements calls it.
func PartitionMacro(p *engine.Partition, statements []sqltext.Statement) string {
	if p == nil || p.Scheme.IsDynamic() || !slices.ContainsFunc(statements, func(s sqltext.Statement) bool { return s.Tokens.CallOf(sqltext.PartitionMacro) >= 0 }) {
		return ""
	}
	return fmt.Sprintf("CREATE TEMP MACRO IF NOT EXISTS %s(ts) AS %s", sqltext.PartitionMacro, keyOfTime(p.Scheme))
}

// keyOfTime is the SQL that gives for ts what Partitioned.KeyAt does. A TIMESTAMP is
// in UTC. A DATE, or text that spells one, is a day of the partition's own zone.
func keyOfTime(p assets.Partitioned) string {
	const isDay = "typeof(ts) = 'DATE' OR typeof(ts) = 'VARCHAR' AND length(CAST(ts AS VARCHAR)) <= 10"
	const utc = "CASE WHEN typeof(ts) IN ('TIMESTAMP WITH TIME ZONE', 'VARCHAR') THEN make_timestamp(epoch_us(CAST(ts AS TIMESTAMPTZ))) ELSE CAST(ts AS TIMESTAMP) END"
	zone := sqltext.QuoteString(cmp.Or(p.Timezone, "UTC"))
	clockAt := func(utc string) string { return fmt.Sprintf("timezone(%s, make_timestamptz(epoch_us(%s)))", zone, utc) }
	if zone == "'UTC'" {
		clockAt = func(utc string) string { return utc }
	}
	clock := fmt.Sprintf("CASE WHEN %s THEN CAST(ts AS TIMESTAMP) ELSE %s END", isDay, clockAt(utc))
	unit := map[string]string{"hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month"}[p.Kind]
	start := fmt.Sprintf("CAST(date_trunc('%s', %s) AS TIMESTAMP)", unit, clock)
	startInUTC := fmt.Sprintf("make_timestamp(epoch_us(timezone(%s, %s)))", zone, start)
	if p.Kind != "hourly" {
		return formatTime(p.Layout(), start, startInUTC)
	}
	// An hour of the clock may come twice, so its start is found from the instant.
	startInUTC = fmt.Sprintf("CASE WHEN %s THEN %s ELSE %s - (%s - %s) END", isDay, startInUTC, utc, clock, start)
	key := formatTime(p.Layout(), start, startInUTC)
	if zone == "'UTC'" {
		return key
	}
	return fmt.Sprintf("%s || CASE WHEN hour(%s) = hour(%s) THEN %s ELSE '' END",
		key, clockAt(startInUTC+" - INTERVAL 1 MICROSECOND"), start, zoneOffset(start, startInUTC))
}

var (
	// layoutPiece matches one directive, or the text between two.
	layoutPiece = regexp.MustCompile(`%-?.|[^%]+`)
	// expansions spells out the directives that DuckDB lacks.
	expansions = map[string]string{"%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%R": "%H:%M", "%T": "%H:%M:%S", "%h": "%b"}
)

// formatTime is strftime for a reading of the clock and the same moment in UTC.
func formatTime(layout, clock, utc string) string {
	var parts []string
	plain := ""
	flush := func() {
		if plain != "" {
			parts, plain = append(parts, fmt.Sprintf("strftime(%s, %s)", clock, sqltext.QuoteString(plain))), ""
		}
	}
	computed := map[string]string{
		"%z": zoneOffset(clock, utc),
		"%s": fmt.Sprintf("CAST(epoch_ms(%s) // 1000 AS VARCHAR)", utc),
		"%e": fmt.Sprintf("printf('%%2d', day(%s))", clock),
		"%k": fmt.Sprintf("printf('%%2d', hour(%s))", clock),
	}
	for _, piece := range layoutPiece.FindAllString(layout, -1) {
		if sql, ok := computed[piece]; ok {
			flush()
			parts = append(parts, sql)
		} else {
			plain += cmp.Or(expansions[piece], piece)
		}
	}
	flush()
	return strings.Join(parts, " || ")
}

func zoneOffset(clock, utc string) string {
	minutes := fmt.Sprintf("date_diff('minute', %s, %s)", utc, clock)
	return fmt.Sprintf("printf('%%+05d', %[1]s // 60 * 100 + %[1]s %% 60)", minutes)
}
