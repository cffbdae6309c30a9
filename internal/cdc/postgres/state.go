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

// stateFormat 1 had no evidence, and held the members itself. Such a state is taken as it stands.
const stateFormat = 2

// state is what the log keeps of a slot, apart from its triggers and their tables. It is only ever logged between transactions.
type state struct {
	Format int    `json:"format"`
	System string `json:"system"`
	// Position is where the stream goes on: every commit before it has been handed off. It is 0 until the slot is known.
	Position pglogrepl.LSN `json:"position"`
	// Made is logged before the slot is made, so that after a crash it is not taken for one that someone else has read.
	Made bool `json:"made,omitempty"`
	// Evidence is nil while Position is 0.
	Evidence *evidence `json:"evidence,omitempty"`
	// Horizon is a transaction id. Every earlier one had ended when the tables were last seen to be as they are known.
	Horizon uint64 `json:"horizon,omitempty"`
	// Left holds, by publication, the tables that Millrace has published and that have left their trigger.
	Left map[string][]uint32 `json:"left,omitempty"`
	// Members is that of format 1, by path.
	Members map[string]*firstMembership `json:"members,omitempty"`
}

type (
	member   = cdc.Member[known]
	followed = cdc.Followed[known]
)

func readState(progress triggers.Progress) (state, error) {
	s := state{Format: stateFormat}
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

// handOff logs the state with the batches, unless there is nothing new in either.
func (s *session) handOff(ctx context.Context) (hadBatches bool, err error) {
	if hadBatches, err = s.HandOff(ctx, s.state); err == nil {
		s.durable.Store(uint64(s.state.Position))
	}
	return hadBatches, err
}
