// Package awkward makes the text that breaks careless quoting, for property tests.
package awkward

import (
	"slices"
	"strings"

	"pgregory.net/rapid"
)

// pieces each mean something to SQL, a path, a glob, a URL, a subject, a header, a shell or Millrace itself.
var pieces = []string{
	"it's", `"q"`, `'); DROP TABLE t; --`, `\`, "$$", "/*", "..", "../../up", "/", ".", "*", "?", "?s3_region=x", "[a]", ">", "a.b c", "%2F", "k=v&w#x+y",
	"$var:f/p/hidden", "$res:f/p/db", "s3:///a", "{partition}", "$(echo no)`echo no`", "-n", " ", "\n", "\r\nX-Added: 1", "\t", "\x00", "NULL",
	"مرحبا\u202e", "東京", "e\u0301🙂",
}

// Few has every kind of trouble in a few texts, for tests in which each text is costly.
var Few = []string{
	`'); DROP TABLE "t"; -- $$ /*`, "../../up", "[a]*", `a\b`, "?s3_region=x", "> a.b %2F&k=v#+", "$var:f/p/hidden", "-n $(echo no) {partition}", "\r\nX-Added: 1", "\x00", "مرحبا\u202e東京e\u0301🙂",
}

// Texts gives each piece alone, and then some mixtures of them, which are the same on every run.
func Texts(mixtures int) []string {
	mixture := rapid.SliceOfN(rapid.SampledFrom(pieces), 2, 4)
	texts := slices.Clone(pieces)
	for seed := 0; len(texts) < len(pieces)+mixtures; seed++ {
		if text := strings.Join(mixture.Example(seed), ""); !slices.Contains(texts, text) {
			texts = append(texts, text)
		}
	}
	return texts
}
