package yamltext

import (
	"bytes"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/pkg/diagnostic"
)

var (
	tabIndent   = regexp.MustCompile(`(?m)^ *\t[ \t]*`)
	spaceIndent = regexp.MustCompile(`(?m)^ +[^\s#]`)
)

// parseWithTabs reads a file that is indented with tabs, which YAML forbids.
// Among lines that are indented with spaces, every usual width of a tab that parses must mean the same.
func parseWithTabs(content []byte) (found yaml.Node, problem *diagnostic.Diagnostic) {
	widths := []int{4}
	if spaceIndent.Match(content) {
		widths = []int{4, 2, 8}
	}
	for _, width := range widths {
		var document yaml.Node
		err := yaml.Unmarshal(tabIndent.ReplaceAllFunc(content, func(indent []byte) []byte {
			return bytes.ReplaceAll(indent, []byte("\t"), bytes.Repeat([]byte(" "), width))
		}), &document)
		switch {
		case err != nil && width == widths[0]:
			problem = describe(err, content)
		case err != nil:
		case found.IsZero():
			found, problem = document, nil
		case !isSame(&found, &document):
			line := 1 + bytes.Count(content[:tabIndent.FindIndex(content)[0]], []byte("\n"))
			return found, problemAt(line, "this line is indented with a tab and others with spaces, so the file can be read in two ways", "indent every line with spaces")
		}
	}
	return found, problem
}

func isSame(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, isSame)
}
