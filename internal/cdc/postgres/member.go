package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// member is a trigger that shares the slot, within one session.
type member struct {
	subscriber
	inspection
	// membership is nil until the trigger has joined.
	*membership
	writer   *cdc.Writer
	mappings map[uint32]*tableMapping
}

func (m *member) newWriter(store triggers.Store) *cdc.Writer {
	return &cdc.Writer{Adapter: Adapter{}, Store: store, Subscriber: m.Subscriber, Key: m.key}
}

// selectMembers decides which triggers are served. One that has an error blocks no other.
func (s *session) selectMembers(ctx context.Context) error {
	for _, subscriber := range s.subscribers {
		subscriber = s.withLastValidScript(subscriber)
		m := &member{subscriber: subscriber, membership: s.state.Members[subscriber.Path]}
		if m.membership != nil && (s.wantsResync(subscriber) && (!m.PerMessage || m.Stopped != "" || m.changedPublication()) || m.Mirror != nil && m.version() != m.Version) {
			m.membership = nil
		}
		fault, err := s.checkMember(ctx, m)
		if err != nil {
			return err
		}
		if fault == nil {
			s.members = append(s.members, m)
		}
		s.shared.setFault(m.Path, fault)
		s.shared.setWarnings(m.Path, m.warnings)
		s.shared.watched = append(s.shared.watched, watched{subscriber, m.signature(subscriber)})
	}
	if len(s.members) == 0 {
		return nil
	}
	for _, m := range s.members {
		if err := s.checkFilters(m); err != nil {
			return err
		}
	}
	s.markAbsent()
	return nil
}

// withLastValidScript serves a script with errors as its last valid version, so that its changes wait in its inbox while the slot moves on.
func (s *session) withLastValidScript(sub subscriber) subscriber {
	if m := s.state.Members[sub.Path]; m != nil && sub.Broken {
		sub.Broken, sub.Script = false, m.LastScript
	}
	return sub
}

func (m *member) changedPublication() bool { return m.PublishedIn != m.Publication }

func (s *session) checkMember(ctx context.Context, m *member) (fault *diagnostic.Diagnostic, err error) {
	if m.inspection, err = s.inspect(ctx, m.subscriber); err != nil {
		return nil, err
	}
	if m.membership != nil && m.Stopped == "" && m.fault == nil {
		m.Stopped = m.discontinuity()
	}
	switch {
	case m.membership != nil && m.Stopped != "":
		return needsResync(m.Stopped), nil
	case m.fault != nil:
		return m.fault, nil
	case m.membership == nil && m.copyError != nil:
		return m.copyError, nil
	case m.membership == nil:
		err = s.publish(ctx, m)
	case m.Mirror != nil:
		err = s.followPartitions(ctx, m)
	default:
		m.Resyncs, m.Version, m.Mirrored, m.LastScript = s.resyncs[m.Path], "", nil, m.Script
		err = s.publish(ctx, m)
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.Severity != "FATAL" {
		return diagnostic.TriggerError.New("the tables cannot be published: " + refusal.Message).WithField("tables").WithFix(fixes[refusal.Code]), nil
	}
	return m.fault, err
}

// discontinuity says why the stream does not carry on from what the trigger has had, if it does not.
func (m *member) discontinuity() string {
	switch name := m.Publication; {
	case m.changedPublication():
		return fmt.Sprintf("the trigger has changed from the publication %s to %s", m.PublishedIn, name)
	case m.publication == nil:
		return fmt.Sprintf("the publication %s is gone", name)
	case m.Mirror == nil:
		return ""
	case m.tables[0].OID != m.Mirrored.OID:
		return fmt.Sprintf("%s is not the table that was copied", m.tables[0])
	case m.entry(m.tables[0]) != m.Mirrored.Entry:
		return fmt.Sprintf("%s has been taken out of the publication %s, or is published in another way", m.tables[0], name)
	}
	return ""
}

// publish names each table, since a publication of all tables would break the updates of any that has no key.
func (s *session) publish(ctx context.Context, m *member) (err error) {
	var missing []string
	for _, table := range m.tables {
		if _, isPublished := m.publication.find(table.OID); !isPublished {
			missing = append(missing, "ONLY "+table.sql())
		}
	}
	if len(missing) == 0 {
		return nil
	}
	if m.publication == nil {
		s.madePublications = append(s.madePublications, m.Publication)
	}
	if _, err := s.catalog.conn.Exec(ctx, m.publishSQL(strings.Join(missing, ", "))); err != nil {
		return err
	}
	if m.membership != nil {
		s.notices = append(s.notices, fmt.Sprintf("%s now follows %s, and has nothing of that from before", m.Path, strings.ReplaceAll(strings.Join(missing, ", "), "ONLY ", "")))
	}
	if m.inspection, err = s.inspect(ctx, m.subscriber); err != nil || m.fault != nil {
		return err
	}
	for _, table := range m.tables {
		if _, isPublished := m.publication.find(table.OID); !isPublished {
			m.fault = tablesFault("name the partitioned table instead", "the changes of %s are published under the name of its parent", table)
		}
	}
	return nil
}

// publishSQL gives the SQL that adds tables to the publication, with their stored generated columns where the server can send those.
func (m *member) publishSQL(tables string) string {
	p, name, canGenerate := m.publication, quoteName(m.Publication), m.serverVersion >= generatedSince
	if p == nil {
		options := "publish_via_partition_root = true"
		if canGenerate {
			options += ", publish_generated_columns = stored"
		}
		return fmt.Sprintf("CREATE PUBLICATION %s FOR TABLE %s WITH (%s)", name, tables, options)
	}
	add := fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s", name, tables)
	if canGenerate && !p.Generated && p.mayGenerate() && slices.ContainsFunc(m.identities, func(id identity) bool { return id.Stored != nil }) {
		// Statements that are sent together are one transaction.
		return publishGenerated(m.Publication) + "; " + add
	}
	return add
}

// checkFilters refuses publications that disagree, since the server would send each trigger the rows of both.
func (s *session) checkFilters(m *member) error {
	for _, table := range m.tables {
		own, _ := m.publication.find(table.OID)
		for _, other := range s.members {
			if theirs, ok := other.publication.find(table.OID); ok && (own.Filter != theirs.Filter || !slices.Equal(own.Columns, theirs.Columns)) {
				return tablesFault("give them a slot each", "the publications %s and %s share a slot, but send different rows or columns of %s",
					m.Publication, other.Publication, table)
			}
		}
	}
	return nil
}

// markAbsent notes the triggers without which the slot is about to move on. A mirror is copied again if it comes back.
func (s *session) markAbsent() {
	for path, m := range s.state.Members {
		switch {
		case m.Stopped != "" || slices.ContainsFunc(s.members, func(served *member) bool { return served.Path == path }):
		case m.Mirrored != nil:
			m.Version = ""
		default:
			m.Stopped = fmt.Sprintf("the slot %s moved on from %s for other triggers while this one was not running", s.slot, s.state.Position)
		}
	}
}

// followPartitions looks for rows that have come or gone with a partition, of which the stream says nothing.
func (s *session) followPartitions(ctx context.Context, m *member) error {
	table, known := m.tables[0], m.Mirrored
	drift := func(what string) {
		known.Drift = fmt.Sprintf("%s, and the server sends no changes for that; %s copies %s again", what, diagnostic.Resync.On(m.Path), table)
	}
	if slices.ContainsFunc(known.Partitions, func(oid uint32) bool { return !slices.Contains(table.partitions(), oid) }) {
		drift("a partition has been detached or dropped")
	}
	for _, l := range table.Leaves {
		if l.OID == table.OID || slices.Contains(known.Partitions, l.OID) {
			continue
		}
		filled := true
		_, err := s.catalog.query(ctx, &filled, fmt.Sprintf(
			"SELECT EXISTS (SELECT FROM %s WHERE age(xmin) >= (SELECT max(age(xmin)) FROM pg_inherits WHERE inhrelid = $1))", l.Name), l.OID)
		if err != nil && !hasCode(err, insufficientPrivilege) {
			return err
		}
		if filled {
			drift(fmt.Sprintf("the partition %s may have had rows when it was attached", l.Name))
		}
	}
	known.Partitions = table.partitions()
	s.shared.setDrift(m.Path, known.Drift)
	return nil
}
