package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// review reads the catalog, brings the members' tables in line with it, looks for drift, and publishes what is missing.
func (s *session) review(ctx context.Context) (err error) {
	s.refusals, s.lockedOut = map[string]*diagnostic.Diagnostic{}, map[string]bool{}
	for again := true; again; {
		var subscribers []subscriber
		for _, m := range s.Members {
			subscribers = append(subscribers, s.subscriberOf(m))
		}
		if s.view, err = s.catalog.view(ctx, s.slot, s.server.Version, subscribers, slices.Concat(slices.Collect(maps.Values(s.state.Left))...)...); err != nil {
			return err
		}
		s.server, s.tables, s.postponed = s.view.server, map[*followed]*sourceTable{}, false
		for i, m := range s.Members {
			if err := s.reviewMember(ctx, m, subscribers[i]); err != nil {
				return err
			}
		}
		s.Settle()
		if again, err = s.withdraw(ctx, s.view); err == nil && !again {
			again, err = s.publish(ctx, s.view)
		}
		if err != nil {
			return err
		}
	}
	s.watched.Store(&s.view.watched)
	s.noteAudited(s.server)
	return s.checkFilters(s.view)
}

// noteAudited moves the horizon on to a moment at which the catalog showed no drift, unless something is still to be judged.
// A member that is not served has not been audited, but is copied again if the slot moves on without it.
func (s *session) noteAudited(at server) {
	if !s.postponed && len(s.recounts) == 0 && len(s.Served()) > 0 {
		s.state.Horizon = at.Snapshot.oldest
	}
}

func (s *session) reviewMember(ctx context.Context, m *member, sub subscriber) error {
	if m.Broken {
		return nil
	}
	in := s.view.inspect(sub)
	if m.From != 0 && m.Stopped == "" && in.publication == nil {
		m.Stopped = fmt.Sprintf("the publication %s is gone", m.Publication)
	}
	if fault := in.checkPublication(); fault != nil {
		m.Fault, m.Warnings = fault, nil
		return nil
	}
	found, tables := s.findTables(m, in)
	added := map[uint32]bool{}
	for _, t := range m.Tables {
		added[t.Known.OID] = added[t.Known.OID] || t.Known.Added
	}
	m.Match(found)
	if m.Warnings = append(m.Warnings, in.warnings...); m.Fault != nil {
		return nil
	}
	for _, t := range m.Tables {
		if t.Gone && s.view.classes[t.Known.OID] != nil {
			t.Known.Added = false // It has another name, and noteLeft takes it from here.
		}
	}
	s.noteLeft(m, added)
	for name, t := range m.Tables {
		source := tables[name]
		if t.Waits = false; source == nil {
			t.Known.WasGone = t.Known.WasGone || t.Gone
			continue
		}
		if s.tables[t] = source; t.From == 0 || t.Known.OID == 0 {
			t.Known.OID = source.OID
		}
		if t.Known.OID == source.OID {
			t.Known.Added = added[source.OID] // It may have had another name.
			t.Known.noteExcluded(source)
			if t.Known.WasGone && t.Following() {
				m.Stop(t, fmt.Sprintf("%s has been a partition, had another name, or been out of the publication for a time", t))
			}
		}
		// A key comes twice with no delete between if the publication leaves that out, or if a partition has been emptied.
		t.KeysRepeat = m.Mirror != nil && (in.publication.keepsRemoved() || source.partitioned())
		if err := s.audit(ctx, m, t, source); errors.Is(err, errLocked) {
			s.postponed = true
		} else if err != nil {
			return err
		}
	}
	return nil
}

// findTables also gives the tables that exist, by name.
func (s *session) findTables(m *member, in *inspection) (found []cdc.Found, tables map[string]*sourceTable) {
	excluded, selected := excludedBefore(m, in.view), in.selections[m.Path]
	tables = map[string]*sourceTable{}
	for _, c := range selected.tables {
		table := in.describe(in.relations[c.OID], excluded[c.OID])
		var key []string
		needsCopy := !m.PerMessage && !m.Unlisted && (m.From == 0 || m.CopiesNewTables())
		if t := m.Tables[table.String()]; t != nil {
			key, needsCopy = t.Key, needsCopy && t.From == 0
		}
		f := in.judge(table, key, needsCopy)
		if f.Fault == nil && !table.isPublished {
			f.Fault = s.refusals[refusalKey(m.Publication, c.OID)]
		}
		found, tables[table.String()] = append(found, f), table
	}
	for _, name := range selected.missing {
		f := cdc.Found{Missing: true, Fault: cdc.TablesFault("correct the name, or make the table", "the database %s has no table %s", in.Database, name)}
		f.Schema, f.Name = splitName(name)
		found = append(found, f)
	}
	for _, name := range selected.written {
		in.warn("%s is left out, because a script writes it; to follow it all the same, name it in tables", name)
	}
	return found, tables
}
