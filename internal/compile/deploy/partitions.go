package deploy

import (
	"slices"

	"github.com/millrace/millrace/pkg/assets"
)

// ScannedTables lists the lake tables whose changed rows decide which of the script's partitions are out of date: those that it
// reads, and its own under replace. There are none unless a partition can run again at any time without adding a row twice.
func (s *Script) ScannedTables() []assets.Asset {
	m := s.Managed()
	if m == nil || s.Annotations.Partitioned == nil || !m.Strategy.Properties().Idempotent || s.NeedsEvent || s.UsesTriggerEvents || len(s.Errors) > 0 {
		return nil
	}
	tables := slices.DeleteFunc(slices.Clone(s.Reads), func(read assets.Asset) bool { return read == m.Target })
	if m.Strategy.Properties().Replaces {
		tables = append(tables, m.Target)
	}
	return slices.DeleteFunc(tables, func(table assets.Asset) bool { return table.Kind != assets.Lake || table.IsPattern() })
}
