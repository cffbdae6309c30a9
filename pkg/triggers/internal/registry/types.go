package registry

import (
	"slices"

	"github.com/millrace/millrace/pkg/triggers"
)

// maxTypes bounds the named types that one schema's type spells out, since those that are used twice at each level multiply.
const maxTypes = 1000

func named(name triggers.TypeName) *triggers.ValueType { return &triggers.ValueType{Name: name} }

// expansion spells out a schema's named types, where they are used.
type expansion struct {
	within []string
	count  int
}

// expand gives JSON for a type within itself, which no struct can hold.
func (e *expansion) expand(name string, spell func() *triggers.ValueType) *triggers.ValueType {
	if e.count++; e.count > maxTypes || slices.Contains(e.within, name) {
		return named(triggers.JSONType)
	}
	e.within = append(e.within, name)
	defer func() { e.within = e.within[:len(e.within)-1] }()
	return spell()
}
