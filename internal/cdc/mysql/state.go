package mysql

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

const stateFormat = 1

// state is what the log keeps of a trigger's place in the binlog. It is only ever logged between transactions.
type state struct {
	Format  int  `json:"format"`
	MariaDB bool `json:"mariadb,omitempty"`
	// GTIDs are the transactions that have been handed off.
	GTIDs string `json:"gtids"`
	// Base is added to their count to give a commit's LSN, which so goes on rising after a reset.
	Base uint64 `json:"base,omitempty"`
	// At is the time that the last commit or copy was given.
	At time.Time `json:"at,omitzero"`
	// Server is the one that they were last read from, and Binlog the place in its files. Server is empty until the trigger has joined.
	Server string   `json:"server,omitempty"`
	Binlog location `json:"binlog,omitzero"`
	// Gap says why the binlog lacks changes, where the binlog itself will not show that.
	Gap string `json:"gap,omitempty"`
	// Renames are keyed by table. They are kept here because the table that had the excluded column may leave the trigger's list.
	Renames map[string]possibleRename `json:"renames,omitempty"`
}

func readState(progress triggers.Progress) (s state, position gtidSet, err error) {
	if s.Format, s.Renames = stateFormat, map[string]possibleRename{}; len(progress.State) > 0 {
		if err := json.Unmarshal(progress.State, &s); err != nil {
			return s, position, fmt.Errorf("read the position in the binlog: %w", err)
		}
	}
	if s.Format > stateFormat {
		return s, position, diagnostic.NewerFormat.Errorf("the position in the binlog has the format %d, and this version reads %d", s.Format, stateFormat).WithFix("upgrade Millrace")
	}
	position, err = parseGTIDs(s.MariaDB, s.GTIDs)
	return s, position, err
}

// stamp gives the time of the next commit or copy. Each is later than the last, so that the versions of a row are in order:
// MariaDB logs whole seconds, a clock may be put back, and a session may set its own time.
func (s *state) stamp(at time.Time) time.Time {
	if now := time.Now(); at.Sub(now) > time.Hour {
		at = now
	}
	if at = at.UTC().Truncate(time.Microsecond); !at.After(s.At) {
		at = s.At.Add(time.Microsecond)
	}
	s.At = at
	return at
}
