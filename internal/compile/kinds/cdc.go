package kinds

import (
	"strings"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

// cdcKind is the kind of a database whose changes are captured.
func cdcKind[T any](resourceField string, parse func(triggers.Spec) (T, error), adapter cdc.Adapter) Kind {
	kind := fileKind(resourceField, parse)
	kind.CDC = adapter
	kind.Open = func(subscribers []cdc.Subscriber, resource triggers.Spec) (Opened, error) {
		source, err := adapter.Open(subscribers, resource)
		if err != nil {
			return Opened{}, err
		}
		host, err := adapter.Host(resource)
		return Opened{Source: source, Hosts: []string{host}}, err
	}
	return kind
}

// SourceName names the source of a trigger with a valid file. The CDC triggers of one slot have the same, and so one connection and one position.
func SourceName(kind, trigger string, file triggers.Spec) string {
	if All[kind].CDC == nil {
		return trigger
	}
	resource, slot := All[kind].CDC.SlotName(file)
	return kind + ":" + strings.TrimPrefix(resource, "$res:") + ":" + slot
}

// SlotOf takes apart the name of a CDC source. All three are empty for any other source.
func SlotOf(source string) (kind, resource, slot string) {
	kind, rest, _ := strings.Cut(source, ":")
	if i := strings.LastIndexByte(rest, ':'); All[kind].CDC != nil && i >= 0 {
		return kind, rest[:i], rest[i+1:]
	}
	return "", "", ""
}
