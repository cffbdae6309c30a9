package postgres

import (
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

// firstMembership is a trigger in a state of format 1.
type firstMembership struct {
	cdc.Membership
	// Mirrored is set for a mirror.
	Mirrored *struct {
		known
		// Drift says that rows have come or gone with a partition.
		Drift string `json:"drift,omitempty"`
	} `json:"mirrored,omitempty"`
}

// upgrade moves the members out of a state of format 1, each to an entry of its own, and gives the progress that follows.
func upgrade(ctx context.Context, s *state, from triggers.Progress, to triggers.Sink) (triggers.Progress, error) {
	if len(s.Members) == 0 {
		return from, nil
	}
	step := triggers.Step{Members: map[string]json.RawMessage{}, Tables: map[string]map[string]*triggers.Table{}}
	for path, m := range s.Members {
		if m.Unlisted = m.Mirrored == nil; !m.Unlisted {
			source := m.Mirrored.Table
			stopped, _, _ := strings.Cut(m.Mirrored.Drift, ", and the server")
			detail, _ := json.Marshal(cdc.TableState[known]{From: m.From, Stopped: stopped, Known: m.Mirrored.known}) // All of these have just been JSON.
			step.Tables[path] = map[string]*triggers.Table{source.String(): {Schema: source.Schema, Name: source.Name, State: triggers.Following, Copied: true, Detail: detail}}
		}
		step.Members[path], _ = json.Marshal(m.Membership)
	}
	s.Members = nil
	step.State, _ = json.Marshal(s)
	return from.After(step, time.Now()), to.HandOff(ctx, step)
}

// upgradeLeaves works out which files a table of format 1 had. It counts the rows of a partitioned one, which is taken as it stands.
func (s *session) upgradeLeaves(ctx context.Context, m *member, t *followed, k *known, now *sourceTable) error {
	if now.partitioned() && !now.publication.keepsRemoved() {
		if _, err := s.startRecount(ctx, m, t, now, ""); err != nil {
			return err
		}
	}
	const otherFile = math.MaxUint32
	altered := slices.ContainsFunc(now.columns, func(a attribute) bool { return a.Missing == nil && k.Definitions[a.Name].Altered != a.Altered })
	for _, l := range knownLeaves(now.relation) {
		if now.filesDigest() != k.Files && (altered || !now.partitioned()) {
			l.File = otherFile
		}
		if !now.partitioned() || slices.Contains(k.Partitions, l.OID) {
			k.Leaves = append(k.Leaves, l)
		}
	}
	for _, oid := range k.Partitions {
		if _, exists := k.leaf(oid); !exists {
			k.Leaves = append(k.Leaves, knownLeaf{OID: oid})
		}
	}
	k.Files, k.Partitions = "", nil
	return nil
}

// RenameTriggers implements cdc.Slots. It leaves a state that it cannot read for the source to report.
func (Adapter) RenameTriggers(stored []byte, rename func(string) string) []byte {
	var s state
	if json.Unmarshal(stored, &s) != nil || s.Format > stateFormat || len(s.Members) == 0 {
		return stored
	}
	members := map[string]*firstMembership{}
	for name, m := range s.Members {
		members[rename(name)] = m
	}
	s.Members = members
	renamed, _ := json.Marshal(s) // It has just been JSON.
	return renamed
}
