package deploy

import (
	"fmt"

	"github.com/millrace/millrace/pkg/assets"
)

// QuarantineTable gives the table of the script's bad rows, if it has one.
func (s *Script) QuarantineTable() (assets.Asset, bool) {
	if m := s.Managed(); m != nil && m.Quarantine.IsSet() {
		return m.Target.QuarantineTable(), true
	}
	return assets.Asset{}, false
}

// checkQuarantines refuses a quarantine whose table is another script's, or that would keep a mirror from following its source.
func (c *compiler) checkQuarantines() {
	for _, u := range c.units {
		table, has := u.QuarantineTable()
		if !has {
			continue
		}
		m := u.Managed()
		if c.IsMirror(u.Script) {
			c.fail(u, m.Line, "a key= table that is fed by CDC has every row of its source, so it cannot set any aside", "put quarantine= on a second node that reads it")
		}
		for _, other := range c.units {
			if own := other.Annotations.Materialize; own != nil && own.Target.Overlaps(table) && (!own.Target.IsPattern() || own.Target == table) {
				c.fail(u, m.Line, fmt.Sprintf("the bad rows would go to %s, which %s materializes", table, other.Path), "give one of the two tables another name")
			}
		}
	}
}
