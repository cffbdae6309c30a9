package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/cdc"
)

// publish adds the tables that served triggers lack. It names each, since a publication of a schema or of all tables would break
// the updates of any that has no key. It reports whether it tried anything.
func (s *session) publish(ctx context.Context, v *view) (tried bool, err error) {
	made := map[string]bool{}
	for _, m := range s.Served() {
		p := v.publications[m.Publication]
		if p == nil && !made[m.Publication] {
			options := "publish_via_partition_root = true"
			if v.Version >= generatedSince {
				options += ", publish_generated_columns = stored"
			}
			if err := s.catalog.exec(ctx, nil, fmt.Sprintf("CREATE PUBLICATION %s WITH (%s)", quoteName(m.Publication), options)); err != nil {
				return false, err
			}
			tried, made[m.Publication], s.madePublications = true, true, append(s.madePublications, m.Publication)
		}
		for _, t := range m.SortedTables() {
			source := s.tables[t]
			if source == nil || source.isPublished || t.Fault != nil || t.Stopped != "" {
				continue
			}
			key := refusalKey(m.Publication, source.OID)
			if t.Waits = s.lockedOut[key]; t.Waits {
				continue
			}
			if t.From != 0 {
				s.Notice("%s now follows %s, and has nothing of that from before", m.Path, t)
			}
			t.Known.Added, tried = true, true
			if made[key] {
				continue
			}
			made[key] = true
			statements := v.publishSQL(m.Publication, source)
			if m.From != 0 && t.From == 0 {
				// A VACUUM or a CREATE INDEX may hold the lock for hours, and the other tables would wait with this one.
				statements = shortLockTimeout + statements
			}
			if err := s.refuse(key, s.catalog.exec(ctx, nil, statements)); err != nil {
				return false, err
			}
		}
	}
	return tried, nil
}

// publishSQL adds a table to a publication, with its stored generated columns where the server can send those.
func (v *view) publishSQL(name string, table *sourceTable) string {
	p, add := v.publications[name], fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE ONLY %s", quoteName(name), table.sql())
	if p != nil && v.Version >= generatedSince && !p.Generated && !p.hasStored && slices.ContainsFunc(v.identities[table.OID], func(id identity) bool { return id.Stored != nil }) {
		return publishGenerated(name) + "; " + add
	}
	return add
}

func refusalKey(publication string, table uint32) string { return fmt.Sprint(publication, " ", table) }

// refuse makes the server's refusal to publish a table into that table's fault, unless a lock was the cause. It passes any other error on.
func (s *session) refuse(key string, err error) error {
	refusal := refusalIn(err)
	if refusal == nil {
		return err
	} else if refusal.Code == lockNotAvailable || wasAltered(err) {
		s.lockedOut[key] = true
		return nil
	}
	s.refusals[key] = cdc.TablesFault(fixes[refusal.Code], "the table cannot be published: %s", refusal.Message)
	return nil
}

// withdraw takes a table that a pattern brought into the publication out of it again once it has lost its key,
// since the server refuses the application's updates and deletes of it until then.
func (s *session) withdraw(ctx context.Context, v *view) (tried bool, err error) {
	for _, m := range s.Members {
		for _, t := range m.SortedTables() {
			source, p := s.tables[t], v.publications[m.Publication]
			if source == nil || !t.Known.Added || !source.isPublished || !m.Takes(t.Schema, t.Name) || !p.Update && !p.Delete ||
				!slices.ContainsFunc(v.identities[source.OID], identity.isMissing) {
				continue
			}
			t.Known.Added, tried = false, true
			if err := s.unpublish(ctx, m.Publication, source.relation); err != nil {
				return false, err
			}
		}
	}
	triedLeft, err := s.withdrawLeft(ctx, v)
	return tried || triedLeft, err
}

// noteLeft remembers the tables that Millrace has published and that a trigger does not select.
func (s *session) noteLeft(m *member, added map[uint32]bool) {
	for oid, isAdded := range added {
		if isAdded && !s.view.selections[m.Path].has(oid) && !slices.Contains(s.state.Left[m.Publication], oid) {
			if s.state.Left == nil {
				s.state.Left = map[string][]uint32{}
			}
			s.state.Left[m.Publication] = append(s.state.Left[m.Publication], oid)
		}
	}
}

// withdrawLeft withdraws each table that has left its trigger and has no key. One with a key stays, since another slot may read the publication.
func (s *session) withdrawLeft(ctx context.Context, v *view) (again bool, err error) {
	for name, oids := range s.state.Left {
		var kept []uint32
		for _, oid := range oids {
			p := v.publications[name]
			switch {
			case p == nil || p.Entries[oid].Entry == "":
			case s.noteReturned(name, oid):
			case !slices.Contains(v.watched, oid):
				again, kept = true, append(kept, oid) // The next view has its identity.
			case (p.Update || p.Delete) && slices.ContainsFunc(v.identities[oid], identity.isMissing):
				if err := s.unpublish(ctx, name, v.relations[oid]); err != nil {
					return false, err
				}
				again = true
			default:
				kept = append(kept, oid)
			}
		}
		if s.state.Left[name] = kept; kept == nil {
			delete(s.state.Left, name)
		}
	}
	return again, nil
}

// noteReturned reports whether a trigger of a publication follows a table, and notes there that Millrace has published it.
func (s *session) noteReturned(publication string, oid uint32) (returned bool) {
	for _, m := range s.Members {
		for _, t := range m.Tables {
			if source := s.tables[t]; m.Publication == publication && source != nil && source.OID == oid {
				t.Known.Added, returned = true, true
			}
		}
	}
	return returned
}

// unpublish ignores the server's refusal.
func (s *session) unpublish(ctx context.Context, publication string, table *relation) error {
	err := s.catalog.exec(ctx, nil, fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE ONLY %s", quoteName(publication), table.sql()))
	if refusalIn(err) != nil {
		return nil
	}
	return err
}

// checkFilters refuses publications that disagree, since the server would send each trigger the rows of both.
func (s *session) checkFilters(v *view) error {
	served := map[string]*publication{}
	for _, m := range s.Served() {
		served[m.Publication] = v.publications[m.Publication]
	}
	for _, m := range s.Served() {
		for _, t := range m.Tables {
			for name, other := range served {
				if own := s.tables[t]; own != nil && own.isPublished {
					if theirs, ok := other.find(own.OID); ok && (own.entry.Filter != theirs.Filter || !slices.Equal(own.entry.Columns, theirs.Columns)) {
						return cdc.TablesFault("give them a slot each", "the publications %s and %s share a slot, but send different rows or columns of %s", m.Publication, name, t)
					}
				}
			}
		}
	}
	return nil
}
