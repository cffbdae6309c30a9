package yamltext

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// maxBytes bounds a file, both as it is written and with each alias replaced by its value.
	maxBytes = 2 << 20
	maxDepth = 100
)

const quotingFix = "check the indentation and the brackets, and put quotes around a value that holds any of : * { [ #"

func problemAt(line int, message, fix string) *diagnostic.Diagnostic {
	return &diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, Line: line, Severity: diagnostic.Error, Message: message, Fix: fix}
}

func nestedTooDeep(line int) *diagnostic.Diagnostic {
	return problemAt(line, fmt.Sprintf("values are nested more than %d deep", maxDepth), "flatten them, or pass the value as text")
}

// check finds what the parser lets pass. The library's decoder would find most of it too,
// but takes time and memory by the square of a mapping's keys.
func check(root *yaml.Node) *diagnostic.Diagnostic {
	bytesLeft := maxBytes
	// alias is the line of the outermost alias that led to the node, or 0.
	var visit func(node *yaml.Node, depth, alias int) *diagnostic.Diagnostic
	visit = func(node *yaml.Node, depth, alias int) *diagnostic.Diagnostic {
		if alias == 0 && node.Kind == yaml.AliasNode {
			alias = node.Line
		}
		node = Resolve(node)
		bytesLeft -= max(len(node.Value), 1)
		switch tooDeep := depth > maxDepth && node.Kind != yaml.ScalarNode; {
		case alias > 0 && bytesLeft < 0:
			return problemAt(alias, fmt.Sprintf("with its aliases written out, the file is over %d MiB", maxBytes>>20), "repeat less")
		case alias > 0 && tooDeep:
			return problemAt(alias, fmt.Sprintf("this alias nests values more than %d deep", maxDepth), "do not use an anchor inside its own value")
		case tooDeep:
			return nestedTooDeep(node.Line)
		}
		if fault := checkNode(node); fault != nil {
			return fault
		}
		for _, child := range node.Content {
			if fault := visit(child, depth+1, alias); fault != nil {
				return fault
			}
		}
		return nil
	}
	return visit(root, 1, 0)
}

// checkNode looks at a scalar's tag, or at a mapping's keys.
func checkNode(node *yaml.Node) *diagnostic.Diagnostic {
	if node.Kind == yaml.ScalarNode && node.Style&yaml.TaggedStyle != 0 && node.Decode(new(any)) != nil {
		return problemAt(node.Line, "not valid YAML: the value does not fit its tag "+node.Tag, "remove the tag")
	} else if node.Kind != yaml.MappingNode {
		return nil
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		line, key := pair[0].Line, Resolve(pair[0])
		switch first, repeated := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			return problemAt(line, "not valid YAML: a key must be a single value", quotingFix)
		case repeated:
			return problemAt(line, fmt.Sprintf("not valid YAML: the key %q is already defined on line %d", key.Value, first), "remove one of the two")
		case key.Tag == "!!merge" && !canMerge(Resolve(pair[1])):
			return problemAt(line, "not valid YAML: << takes a mapping, or a list of them", "write it as `<<: *name`, with &name on a mapping")
		}
		lines[key.Value] = line
	}
	return nil
}

func canMerge(value *yaml.Node) bool {
	isOther := func(item *yaml.Node) bool { return Resolve(item).Kind != yaml.MappingNode }
	return value.Kind == yaml.MappingNode || value.Kind == yaml.SequenceNode && !slices.ContainsFunc(value.Content, isOther)
}
