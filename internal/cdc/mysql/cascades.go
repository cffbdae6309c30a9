package mysql

import (
	"reflect"
	"slices"
)

// cascade is a foreign key with CASCADE or SET NULL. InnoDB carries those out itself, so the binlog has only the parent's change.
type cascade struct {
	Parent tableName `json:"parent"`
	// Referenced are the parent's columns, and Columns the table's own.
	Referenced []string `json:"referenced,omitempty"`
	Columns    []string `json:"columns,omitempty"`
	// OnDelete and OnUpdate are one of those two actions, or empty for any other.
	OnDelete string `json:"on_delete,omitempty"`
	OnUpdate string `json:"on_update,omitempty"`
}

const (
	actionCascade = "CASCADE"
	actionSetNull = "SET NULL"
)

// child is a followed table that a parent's changes reach.
type child struct {
	table *followed
	cascade
}

// inheritCascades adds those of the tables further up, whose changes reach the table by way of its parents. parents caches their definitions.
func (s *session) inheritCascades(d *definition, parents map[tableName]*definition) (err error) {
	if s.server.logsCascades() {
		d.Cascades = nil
		return nil
	}
	all := slices.Clone(d.Cascades)
	for i := 0; i < len(all); i++ {
		below := all[i]
		parent, described := parents[below.Parent]
		if !described {
			if parent, err = s.conn.describe(below.Parent); isDenied(err) {
				d.deniedParent, s.catalog.awaitsGrant = below.Parent, true
				continue
			} else if err != nil {
				return err
			}
			parents[below.Parent] = parent
		}
		if parent == nil {
			continue
		}
		for _, above := range parent.Cascades {
			updates := below.OnUpdate != "" && slices.ContainsFunc(above.Columns, func(name string) bool { return containsFold(below.Referenced, name) })
			if !updates {
				above.OnUpdate = ""
			}
			if above.OnDelete == actionCascade && below.OnDelete == "" || above.OnDelete == actionSetNull && !updates {
				above.OnDelete = ""
			}
			if above.OnDelete+above.OnUpdate != "" {
				all = mergeCascades(all, []cascade{above})
			}
		}
	}
	d.Cascades = all
	return nil
}

// mergeCascades changes neither list.
func mergeCascades(all, more []cascade) []cascade {
	for _, c := range more {
		if !slices.ContainsFunc(all, func(other cascade) bool { return reflect.DeepEqual(c, other) }) {
			all = append(slices.Clip(all), c)
		}
	}
	return all
}

func (s *session) childrenOf(parent tableName) []child {
	if s.catalog.cascades == nil {
		s.catalog.cascades = map[tableName][]child{}
		for _, t := range s.catalog.tables {
			for _, c := range t.Known.Cascades {
				if name := s.server.fold(c.Parent); !s.server.logsCascades() {
					s.catalog.cascades[name] = append(s.catalog.cascades[name], child{t, c})
				}
			}
		}
	}
	return s.catalog.cascades[parent]
}
