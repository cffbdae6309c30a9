package postgres

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pglogrepl"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// stateFormat 1 had no evidence. Such a state is taken as it stands, and gets some at its next connection.
const stateFormat = 2

// state is what the log keeps of a slot. It is only ever logged between transactions.
type state struct {
	Format int    `json:"format"`
	System string `json:"system"`
	// Position is where the stream goes on: every commit before it has been handed off. It is 0 until the slot is known.
	Position pglogrepl.LSN `json:"position"`
	// Made is logged before the slot is made, so that after a crash it is not taken for one that someone else has read.
	Made bool `json:"made,omitempty"`
	// Evidence is nil while Position is 0.
	Evidence *evidence `json:"evidence,omitempty"`
	// Members holds the triggers that have joined, by path. Joining and the copy are one hand-off.
	Members map[string]*membership `json:"members"`
}

type membership struct {
	// From is the first position that the trigger's copy does not hold.
	From        pglogrepl.LSN `json:"from"`
	PublishedIn string        `json:"publication"`
	Version     string        `json:"version,omitempty"`
	Resyncs     int           `json:"resyncs,omitempty"`
	// Stopped says why the trigger lacks changes that the slot can no longer give.
	Stopped string `json:"stopped,omitempty"`
	// LastScript is kept for a time when the script has errors.
	LastScript cdc.Script `json:"wants"`
	// Mirrored is set for a mirror.
	Mirrored *mirrored `json:"mirrored,omitempty"`
}

// mirrored is the source table as a mirror last saw it.
type mirrored struct {
	Table cdc.Table `json:"table"`
	OID   uint32    `json:"oid"`
	// Numbers are the columns' in the catalog. They tell a column from a later one of the same name.
	Numbers map[string]int `json:"numbers"`
	// Definitions change when a column is altered.
	Definitions map[string]definition `json:"definitions"`
	// Files is the table's filesDigest, from a time when it had these columns and no others.
	Files string `json:"files"`
	// Entry is the table's publishedTable.Entry.
	Entry      string   `json:"entry"`
	Partitions []uint32 `json:"partitions,omitempty"`
	// Drift says that rows have come or gone with a partition.
	Drift string `json:"drift,omitempty"`
}

type definition struct {
	Type     uint32 `json:"type"`
	Modifier int32  `json:"modifier"`
	// Altered is empty for a column with a stored default, since any rewrite alters that.
	Altered string `json:"altered,omitempty"`
}

func definitionsOf(table *relation) map[string]definition {
	definitions := map[string]definition{}
	for _, a := range table.Attributes {
		if a.Missing != nil {
			a.Altered = ""
		}
		definitions[a.Name] = definition{a.Type, a.Modifier, a.Altered}
	}
	return definitions
}

func (d definition) matches(a attribute) bool {
	return d.Type == a.Type && d.Modifier == a.Modifier && (d.Altered == "" || d.Altered == a.Altered)
}

func readState(progress triggers.Progress) (state, error) {
	s := state{Format: stateFormat, Members: map[string]*membership{}}
	if len(progress.State) == 0 {
		return s, nil
	}
	if err := json.Unmarshal(progress.State, &s); err != nil {
		return s, fmt.Errorf("read the slot's position: %w", err)
	}
	if s.Format > stateFormat {
		return s, diagnostic.NewerFormat.Errorf("the slot's position has the format %d, and this version reads %d", s.Format, stateFormat).WithFix("upgrade Millrace")
	}
	s.Format = stateFormat
	return s, nil
}

// RenameTriggers implements cdc.Adapter. It leaves a state that it cannot read for the source to report.
func (Adapter) RenameTriggers(stored []byte, rename func(string) string) []byte {
	var s state
	if json.Unmarshal(stored, &s) != nil || s.Format > stateFormat {
		return stored
	}
	members := map[string]*membership{}
	for name, m := range s.Members {
		members[rename(name)] = m
	}
	s.Members = members
	renamed, _ := json.Marshal(s) // It has just been JSON.
	return renamed
}

// handOff logs the state with the batches, unless there is nothing new in either.
func (s *session) handOff(ctx context.Context, batches ...triggers.Batch) error {
	encoded, err := json.Marshal(s.state)
	if err != nil || len(batches)+len(s.notices) == 0 && string(encoded) == s.logged {
		return err
	}
	if err := s.sink.HandOff(ctx, triggers.Step{State: encoded, Notices: s.notices}, batches...); err != nil {
		return err
	}
	s.logged, s.notices = string(encoded), nil
	s.durable.Store(uint64(s.state.Position))
	return nil
}
