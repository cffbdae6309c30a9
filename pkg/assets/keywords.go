package assets

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// keyword is one kind of annotation line.
type keyword struct {
	word  string
	usage string
	// parse records the text after the keyword. It changes nothing when it fails.
	parse func(p *parser, rest string) error
	// nextWords are the fixed words that may follow the keyword.
	nextWords []string
	// commonWord is set for a word that often starts a sentence.
	commonWord bool
	// ifRepeated is set for a line that counts once, and says how bad a different second one is.
	ifRepeated diagnostic.Severity
}

var (
	eventKinds     = append([]string{OnSchedule, OnWebhook, OnUpload}, TriggerKinds()...)
	partitionKinds = []string{"hourly", "daily", "weekly", "monthly", "dynamic"}
	joinModes      = []string{"any", "all"}
)

var keywords = []keyword{
	{word: "pipeline", usage: "pipeline, alone on its line", parse: (*parser).pipeline, commonWord: true},
	{word: "on", usage: "on <uri> [debounce=<duration>], or on " + strings.Join(eventKinds, "|"), parse: (*parser).on, nextWords: eventKinds, commonWord: true},
	{word: "mute", usage: "mute <uri>, or mute all", parse: (*parser).mute},
	{word: "trigger", usage: "trigger any, or trigger all", parse: (*parser).trigger},
	{word: "debounce", usage: "debounce <duration>, such as debounce 30s", parse: (*parser).debounce, ifRepeated: diagnostic.Warning},
	{word: "freshness", usage: "freshness <duration>, such as freshness 6h", parse: (*parser).freshness, ifRepeated: diagnostic.Warning},
	{word: "timeout", usage: "timeout <duration>, such as timeout 10m", parse: (*parser).timeout, ifRepeated: diagnostic.Warning},
	{word: "tag", usage: "tag <name>", parse: (*parser).tag, ifRepeated: diagnostic.Warning},
	{word: "retry", usage: "retry <count> [<delay>] [backoff=<factor>] [max=<delay>], such as retry 3 10s", parse: (*parser).retry, ifRepeated: diagnostic.Warning},
	{
		word: "partitioned", usage: "partitioned hourly|daily|weekly|monthly [tz=] [format=] [start=] [lookback=], or partitioned dynamic [key=]",
		parse: (*parser).partitioned, nextWords: partitionKinds, ifRepeated: diagnostic.Warning,
	},
	{
		word: "materialize", usage: "materialize [manual] ducklake://<lake>/<table> [append | key=<column> [history]]",
		parse: (*parser).materialize, nextWords: []string{"manual", "scd2"}, ifRepeated: diagnostic.Error,
	},
	{
		word: "data_test", parse: (*parser).dataTest,
		usage: "data_test unique <columns> | not_null <column> | accepted_values <column> = <values> | " +
			"relationships <column> -> <uri>.<column> | min_rows <count> | <script path>",
	},
	{word: "column", usage: "column <name> <- <uri>.<column>, ...", parse: (*parser).column, commonWord: true},
	{word: "measure", usage: "measure <name> = <aggregate> [where <condition>]", parse: (*parser).measure, commonWord: true},
	{word: "dimension", usage: "dimension <name> = <expression>", parse: (*parser).dimension, commonWord: true},
	{word: "macros", usage: "macros, alone on its line", parse: (*parser).macros, commonWord: true},
	{word: "use", usage: "use <script path>, such as use f/lib/dates", parse: (*parser).use, commonWord: true},
	{word: "renamed_from", usage: "renamed_from <old path>, such as renamed_from f/shop/orders", parse: (*parser).renamedFrom, ifRepeated: diagnostic.Error},
	{word: "volume:", usage: "volume: <name> <mount path>", parse: func(p *parser, rest string) error { return p.mount(rest, Mount{}) }},
	{word: "volume:ro", usage: "volume:ro <name> <mount path>", parse: func(p *parser, rest string) error { return p.mount(rest, Mount{ReadOnly: true}) }},
}

func findKeyword(word string) (keyword, bool) {
	i := slices.IndexFunc(keywords, func(k keyword) bool { return k.word == word })
	if i < 0 {
		return keyword{}, false
	}
	return keywords[i], true
}

func (k keyword) accepts(rest string) bool { return k.parse(newParser(), rest) == nil }
