package assets

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// ParseAnnotations reads the comment lines at the top of a script. A faulty line is left out and
// reported; prose is ignored. The problems have no File or Script.
func ParseAnnotations(source string) (Annotations, []diagnostic.Diagnostic) {
	p := newParser()
	headerEnd := 0
	for text := range strings.Lines(strings.TrimPrefix(source, "\uFEFF")) {
		p.line++
		comment, isComment := cutComment(text)
		switch {
		case headerEnd > 0 && isComment:
			p.checkMisplaced(comment, headerEnd)
		case isComment:
			p.read(comment)
		case headerEnd == 0 && strings.TrimSpace(text) != "":
			headerEnd = p.line
		}
	}
	p.checkCombinations()
	slices.SortStableFunc(p.problems, diagnostic.Compare)
	return p.Annotations, p.problems
}

func cutComment(line string) (string, bool) {
	line = strings.TrimSpace(line)
	for _, marker := range []string{"--", "//", "#"} {
		if text, ok := strings.CutPrefix(line, marker); ok {
			return strings.TrimSpace(text), true
		}
	}
	return "", false
}

func cutWord(text string) (word, rest string) {
	if end := strings.IndexFunc(text, unicode.IsSpace); end >= 0 {
		return text[:end], strings.TrimSpace(text[end:])
	}
	return text, ""
}

// parser gathers the annotations of one script.
type parser struct {
	Annotations
	problems []diagnostic.Diagnostic
	line     int
	// first holds the line that counts for each keyword that may appear once.
	first map[string]firstLine
	// faulty holds the keywords with a malformed line, whose absence needs no second complaint.
	faulty map[string]bool
}

type firstLine struct {
	number int
	rest   string
}

func newParser() *parser { return &parser{first: map[string]firstLine{}, faulty: map[string]bool{}} }

func (p *parser) report(severity diagnostic.Severity, line int, message, fix string) {
	p.problems = append(p.problems, diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, Line: line, Severity: severity, Message: message, Fix: fix})
}

func (p *parser) read(comment string) {
	word, rest := cutWord(comment)
	k, known := findKeyword(word)
	if !known {
		p.checkNearMiss(comment)
		return
	}
	first, repeated := p.first[k.word]
	target := p
	if repeated {
		target = newParser()
	}
	err := k.parse(target, rest)
	switch {
	case err != nil:
		p.reportMalformed(k, rest, err)
	case repeated && first.rest != rest:
		p.report(k.ifRepeated, p.line,
			fmt.Sprintf("a script takes one %s line, and line %d is already one", k.word, first.number),
			"remove one of the two")
	case k.ifRepeated != "" && !repeated:
		p.first[k.word] = firstLine{p.line, rest}
	}
}

// checkMisplaced warns of an annotation that comes too late to count.
func (p *parser) checkMisplaced(comment string, headerEnd int) {
	word, rest := cutWord(comment)
	k, known := findKeyword(word)
	if !known || k.commonWord && k.word != "on" && (k.word != "pipeline" || p.Pipeline) || !k.accepts(rest) {
		return
	}
	p.report(diagnostic.Warning, p.line,
		fmt.Sprintf("%q is ignored, because annotations end at the first line of code (line %d)", comment, headerEnd),
		"move it to the top of the file, above any docstring, import or block comment")
}

// checkCombinations reports lines that are valid alone but cannot stand together.
func (p *parser) checkCombinations() {
	m := p.Materialize
	if m != nil && p.Partitioned != nil && !m.Strategy.Properties().Partitionable {
		option := m.Strategy.Properties().Option
		p.report(diagnostic.Error, m.Line, "a "+option+" table cannot be partitioned", "remove "+option+", or the partitioned line")
	}
	if m != nil && p.MacrosLine > 0 {
		p.report(diagnostic.Error, m.Line, "a macro library cannot materialize a table", "move the query to a script of its own")
	}
	if m == nil && p.faulty["materialize"] {
		return
	}
	if m == nil || m.Manual {
		for _, test := range p.DataTests {
			p.report(diagnostic.Error, test.Line, "data_test needs a managed table to test",
				"add materialize ducklake://<lake>/<table>, without manual, or remove the test")
		}
	}
	if m == nil || m.Target.Kind != Lake {
		for _, metric := range slices.Concat(p.Measures, p.Dimensions) {
			p.report(diagnostic.Warning, metric.Line, metric.Name+" is ignored, because the script materializes no lake table",
				"move the line to the script that has the table's materialize line")
		}
	}
}
