package postgres

import (
	"context"
	"fmt"
	"slices"
)

// The server sends nothing when a partition is truncated, attached, detached or dropped, and the catalog cannot tell if that moved any row.
// So a mirror's rows are counted, from its copy on, and when in doubt the source's are counted too.

// recount is a count of the source's rows, which is compared with the mirror's once the stream has passed it.
type recount struct {
	member   *member
	Rows     int64
	Snapshot visibility
	position uint64
	// cause is what has happened if the two differ. Without one, the mirror has no count yet, and takes this.
	cause string
	// leaves are noted if they agree.
	leaves []knownLeaf
	// atBegin is the mirror's count as the open transaction began.
	atBegin int64
}

func knownLeaves(r *relation) []knownLeaf {
	leaves := []knownLeaf{}
	for _, l := range r.Leaves {
		leaves = append(leaves, knownLeaf{l.OID, l.File, l.Attached})
	}
	return leaves
}

func (s *session) auditPartitions(ctx context.Context, m *member, t *followed, k *known, now *sourceTable, rewritten []rewrite) (cause string, err error) {
	var lost, gained string
	for _, was := range k.Leaves {
		if !slices.ContainsFunc(now.Leaves, func(l leaf) bool { return l.OID == was.OID && (was.File == 0 || l.Attached == was.Attached) }) {
			lost = fmt.Sprintf("a partition of %s has been detached or dropped", now)
		}
	}
	if i := slices.IndexFunc(rewritten, func(r rewrite) bool { return !r.intact }); i >= 0 {
		lost = fmt.Sprintf("the partition %s has been truncated", rewritten[i].Name)
	}
	for _, l := range now.Leaves {
		if was, known := k.leaf(l.OID); known && was.Attached == l.Attached {
			continue
		}
		older := "true"
		if l.Created == l.Attached {
			older = notNewerThan(l.Attached)
		}
		if found, sure, err := s.hasRow(ctx, l, older); err != nil {
			return "", err
		} else if found || !sure {
			gained = fmt.Sprintf("the partition %s may have had rows when it was attached", l.Name)
		}
	}
	if now.publication.keepsRemoved() {
		lost = ""
	}
	switch cause = lost + gained; {
	case cause == "":
		k.Leaves = knownLeaves(now.relation)
		if pending := s.recounts[t]; pending != nil {
			pending.leaves = k.Leaves
		}
		return "", nil
	case lost != "" && gained != "":
		// As many rows may have come as have gone.
		return lost + ", and " + gained, nil
	case t.Rows == nil || s.recounts[t] != nil && s.recounts[t].cause == "":
		return cause, nil
	}
	if sure, err := s.startRecount(ctx, m, t, now, cause); !sure {
		return cause, err
	}
	return "", nil
}

func (s *session) startRecount(ctx context.Context, m *member, t *followed, now *sourceTable, cause string) (sure bool, err error) {
	r := &recount{member: m, cause: cause, leaves: knownLeaves(now.relation)}
	if sure, err := s.probe(ctx, r, "SELECT json_build_object('Rows', count(*), 'Snapshot', pg_current_snapshot()) FROM "+now.from()); !sure {
		return false, err
	}
	if t.Rows == nil {
		t.Rows = new(int64)
	}
	r.atBegin, s.recounts[t] = *t.Rows, r
	r.position, err = s.catalog.position(ctx, s.server.Standby)
	return err == nil, err
}

// countTransaction adds to each count of the source what a transaction that it did not see has done to the mirror.
func (s *session) countTransaction(xid uint32) {
	for t, r := range s.recounts {
		if t.Rows == nil {
			continue
		}
		if !r.Snapshot.sees(xid) {
			r.Rows += *t.Rows - r.atBegin
		}
		r.atBegin = *t.Rows
	}
}

// finishRecounts must be called between transactions.
func (s *session) finishRecounts(reached uint64) {
	for t, r := range s.recounts {
		if reached < r.position {
			continue
		}
		delete(s.recounts, t)
		switch t.Save(); {
		case !t.Following() || t.Rows == nil:
		case r.cause != "" && r.Rows != *t.Rows:
			r.member.Stop(t, r.cause)
		default:
			*t.Rows, t.Known.Leaves = r.Rows, r.leaves
		}
	}
}

// notePartition remembers one that the stream has shown, since it may be gone again before the catalog is read.
func (s *session) notePartition(t *followed, oid uint32) {
	if !slices.ContainsFunc(t.Known.Leaves, func(l knownLeaf) bool { return l.OID == oid }) {
		t.Known.Leaves, s.postponed = append(slices.Clip(t.Known.Leaves), knownLeaf{OID: oid}), true
		t.Save()
	}
}
