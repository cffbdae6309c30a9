// Package postgres captures the changes of Postgres tables from a logical replication slot.
//
// All the triggers that name a slot are served by one Source. It hands off whole
// transactions only, and confirms to the server only a position that the log holds.
package postgres

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// longestName is the number of bytes after which Postgres cuts a name short.
const longestName = 63

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

// Trigger is a postgres trigger file.
type Trigger struct {
	Resource    string `json:"postgres_resource_path"`
	Publication string `json:"publication_name"`
	Slot        string `json:"replication_slot_name"`
	// Tables are added to the publication, which is made if it is missing. Empty means all that it has.
	Tables []string `json:"tables"`
}

// Parse reads a trigger file. Its error is a *diagnostic.Diagnostic, or several joined.
func Parse(file triggers.Spec) (t Trigger, err error) {
	if err := json.Unmarshal(file, &t); err != nil {
		fault := diagnostic.TriggerError.New(err.Error())
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			fault.Field, fault.Message = mismatch.Field, fmt.Sprintf("%s cannot hold a value of the type %s", mismatch.Field, mismatch.Value)
			fault.Fix = "give each name as text, and tables as a list, such as [public.orders]"
		}
		return t, fault
	}
	var faults []error
	require := func(holds bool, field, problem, fix string) {
		if !holds {
			faults = append(faults, diagnostic.TriggerError.New(field+" "+problem).WithField(field).WithFix(fix))
		}
	}
	require(t.Resource != "", "postgres_resource_path", "is missing", "name a resource of the type postgresql")
	require(t.Publication != "" && len(t.Publication) <= longestName, "publication_name", "must be a name of 1 to 63 bytes", "write publication_name: millrace")
	require(slotName.MatchString(t.Slot), "replication_slot_name", "must be 1 to 63 lower-case letters, digits and underscores", "write replication_slot_name: millrace")
	require(!slices.Contains(t.Tables, ""), "tables", "has an empty name", "write each as <schema>.<table>")
	return t, errors.Join(faults...)
}

// Subscriber is a trigger, and what its script does with the changes.
type Subscriber struct {
	Trigger
	// Path is that of the trigger file.
	Path   string
	Limits triggers.Limits
	// PerMessage is set for a script that is called for each change. It gets old rows, but no copy and no truncates.
	PerMessage bool
	// OneTable is set for a script that reads the changes as one typed table.
	OneTable bool
	// Mirror is set for a script that keeps a table equal to its query of the source's.
	Mirror *Mirror
	// Broken is set for a script that has errors. It is served as it was before, and waits if it never was.
	Broken bool
}

// Mirror describes the query of a mirror, in the source's column names.
type Mirror struct {
	Key []string
	// Computed holds every name that an expression or the filter mentions.
	Computed []string
	Filtered bool
	// Version changes when the query or its target does, and the table is then copied again.
	Version string
}

func (s Subscriber) version() string {
	if s.Mirror == nil {
		return ""
	}
	return digest([]any{s.Mirror.Version, s.Publication, s.Tables})
}
