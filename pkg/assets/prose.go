package assets

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Annotations share their comments with prose, and several keywords are everyday words.
// This file tells a mistake from a sentence.

// syntax matches what a sentence seldom starts with: a URI, an option, an arrow or a call.
var syntax = regexp.MustCompile(`\b(?:s3|ducklake|datatable|res|volume|dbt):|=|<-|->|\w\(`)

// reportMalformed reports a line that starts with a keyword and does not parse, unless it is a sentence.
func (p *parser) reportMalformed(k keyword, rest string, cause error) {
	words := strings.Fields(rest)
	severity := diagnostic.Error
	if len(words) >= 2 && !k.looksLikeAnnotation(words) {
		if len(words) > 2 {
			return
		}
		if k.commonWord {
			severity = diagnostic.Warning
		}
	}
	fix := "write it as: " + k.usage
	if severity == diagnostic.Warning {
		fix += "; if the line is only a comment, start it with another word"
	} else {
		p.faulty[k.word] = true
	}
	p.report(severity, p.line, fmt.Sprintf("malformed %s line: %v", strings.TrimSuffix(k.word, ":"), cause), fix)
}

// looksLikeAnnotation reports whether the words after the keyword begin as an annotation would.
func (k keyword) looksLikeAnnotation(words []string) bool {
	return k.word == "data_test" ||
		slices.Contains(k.nextWords, words[0]) ||
		!k.commonWord && strings.ContainsAny(words[0][:1], "+-0123456789") ||
		slices.Contains([]string{"--", "#", "//"}, words[1]) ||
		syntax.MatchString(strings.Join(words[:2], " "))
}

// otherForms are the mistakes that lie too many letters from their keyword to be found by spelling.
var otherForms = map[string]string{"retries": "retry", "test": "data_test", "tests": "data_test"}

// checkNearMiss reports a line that would be an annotation if its first word were spelled right.
func (p *parser) checkNearMiss(comment string) {
	written, rest := cutWord(comment)
	if end := strings.IndexAny(written, ":="); end > 0 {
		written, rest = comment[:end+1], strings.TrimSpace(comment[end+1:])
	}
	bare := strings.ToLower(strings.Trim(written, ":=@-/#"))
	k, near := nearKeyword(bare)
	// Any two words would pass for a volume and its mount path, so it takes a slash to tell.
	if !near || k.word == "pipeline" && p.Pipeline || strings.HasPrefix(k.word, "volume:") && !strings.Contains(rest, "/") {
		return
	}
	parses := k.accepts(rest)
	if !parses && (k.commonWord || !IsURI(rest)) {
		return
	}
	severity := diagnostic.Error
	if !parses || k.mayBeProse(written, bare) {
		severity = diagnostic.Warning
	} else {
		p.faulty[k.word] = true
	}
	fix := "write it as: " + strings.TrimSpace(k.word+" "+rest)
	if severity == diagnostic.Warning {
		fix += "; if the line is only a comment, reword it"
	}
	p.report(severity, p.line, fmt.Sprintf("%q is not an annotation; did you mean %q?", written, k.word), fix)
}

// nearKeyword allows one typo in a short keyword, and two in a longer one.
func nearKeyword(word string) (keyword, bool) {
	for _, k := range keywords {
		if typos := min(1+len(k.word)/6, 2); k.word == otherForms[word] || spelling.Distance(word, k.word, typos) <= typos {
			return k, true
		}
	}
	return keyword{}, false
}

// mayBeProse reports whether a near miss of the keyword could have been meant for people.
func (k keyword) mayBeProse(written, bare string) bool {
	isLabel := strings.HasSuffix(written, ":") && written != strings.ToLower(written)
	switch {
	case isLabel:
		return true
	case k.word == "on":
		return slices.Contains([]string{"in", "or", "of", "an", "no", "one", "own"}, bare)
	case k.word == "pipeline":
		return bare == "pipeline" || bare == "pipelines"
	default:
		return k.commonWord || k.word == "tag" || bare == "test" || bare == "tests"
	}
}
