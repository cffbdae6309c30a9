// Package yamltext parses YAML and JSON files into nodes that know their line, and words
// the parser's complaints for the file's author.
package yamltext

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// Parse returns the top node of a file, which is null for an empty one. The problem has no File.
func Parse(content []byte) (*yaml.Node, *diagnostic.Diagnostic) {
	if len(content) > maxBytes {
		return nil, problemAt(1, fmt.Sprintf("the file is over %d MiB", maxBytes>>20), "keep a long value in a file of its own, or in an object")
	}
	content = bytes.TrimPrefix(content, []byte("\uFEFF"))
	if json.Valid(content) {
		content = jsonEscapes.ReplaceAllFunc(content, yamlEscape)
	}
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil {
		problem := describe(err, content)
		if tabIndent.Match(content) {
			document, problem = parseWithTabs(content)
		}
		if problem != nil {
			return nil, problem
		}
	}
	if len(document.Content) == 0 {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null", Line: 1}, nil
	}
	if problem := check(document.Content[0]); problem != nil {
		return nil, problem
	}
	return document.Content[0], nil
}

var (
	jsonEscapes  = regexp.MustCompile(`\\u[dD][89abAB]..\\u....|\\.`)
	noBreakSpace = regexp.MustCompile(`(?m)^[ \w/.-]*:?\x{a0}`)
	errorLine    = regexp.MustCompile(`^yaml: (?:unmarshal errors:\s*)?(?:line (\d+): )?(.*)`)
)

// yamlEscape spells out the two escapes that JSON has and the YAML parser lacks: \/ and surrogate pairs.
func yamlEscape(escape []byte) []byte {
	var text string
	if len(escape) == 2 && escape[1] != '/' || json.Unmarshal(fmt.Appendf(nil, `"%s"`, escape), &text) != nil {
		return escape
	}
	return []byte(text)
}

func describe(err error, content []byte) *diagnostic.Diagnostic {
	// The parser's own complaint would point at a line that looks right.
	if place := noBreakSpace.FindIndex(content); place != nil {
		line := 1 + bytes.Count(content[:place[0]], []byte("\n"))
		return problemAt(line, "not valid YAML: this line has a no-break space, as text pasted from a web page may", "type its spaces again")
	}
	line, cause := 1, err.Error()
	if parts := errorLine.FindStringSubmatch(cause); parts != nil {
		cause = parts[2]
		if number, err := strconv.Atoi(parts[1]); err == nil {
			line = number
		}
	}
	if strings.Contains(cause, "exceeded max depth") {
		return nestedTooDeep(line)
	}
	return problemAt(line, "not valid YAML: "+cause, quotingFix)
}

// Resolve follows an alias to the node that it stands for.
func Resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// IsNull reports whether a value is absent, empty or null.
func IsNull(node *yaml.Node) bool { return node == nil || node.ShortTag() == "!!null" }

// Entries yields the keys and values of a mapping, with aliases followed and << merged in.
// It yields nothing for any other node.
func Entries(mapping *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		seen := map[string]bool{}
		for queue := []*yaml.Node{mapping}; len(queue) > 0; queue = queue[1:] {
			node := Resolve(queue[0])
			for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
				key, value := Resolve(node.Content[i]), Resolve(node.Content[i+1])
				switch {
				case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
					queue = append(queue, value.Content...)
				case key.Tag == "!!merge":
					queue = append(queue, value)
				case !seen[key.Value]:
					seen[key.Value] = true
					if !yield(key, value) {
						return
					}
				}
			}
		}
	}
}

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
