package leader

import (
	"encoding/json"
	"fmt"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// maxDepth leaves room to wrap a value in a record, far under the depth at which Go refuses to decode it.
const maxDepth = 1000

// encode refuses a call that could be logged but never read back.
func encode(call Call) (json.RawMessage, error) {
	data, err := json.Marshal(call)
	if err == nil && depth(data) > maxDepth {
		err = fmt.Errorf("a value is nested more than %d deep", maxDepth)
	}
	if err != nil {
		return nil, diagnostic.Refused.Wrap(err)
	}
	return data, nil
}

// depth is how deep valid JSON is nested.
func depth(data []byte) (deepest int) {
	level, inString := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '[' || c == '{':
			level++
			deepest = max(deepest, level)
		case c == ']' || c == '}':
			level--
		}
	}
	return deepest
}
