// Package postgres is the CDC adapter that reads Postgres tables from a logical replication slot.
package postgres

import (
	"regexp"
	"slices"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

// ResourceField is the key of the trigger file that names the resource.
const ResourceField = "postgres_resource_path"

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

// Parse checks a trigger file.
func Parse(file triggers.Spec) (t Trigger, err error) {
	if err := triggers.DecodeFile(file, &t); err != nil {
		return t, err
	}
	var problems triggers.Problems
	problems.Require(ResourceField, "f/shop/db", t.Resource)
	if t.Publication == "" || len(t.Publication) > longestName {
		problems.Add("publication_name", "publication_name must be a name of 1 to 63 bytes", "write publication_name: millrace")
	}
	if !slotName.MatchString(t.Slot) {
		problems.Add("replication_slot_name", "replication_slot_name must be 1 to 63 lower-case letters, digits and underscores", "write replication_slot_name: millrace")
	}
	if slices.Contains(t.Tables, "") {
		problems.Add("tables", "tables has an empty name", "write each as <schema>.<table>")
	}
	return t, problems.Err()
}

// subscriber is a cdc.Subscriber with its file read.
type subscriber struct {
	cdc.Subscriber
	Trigger
}

func (s subscriber) version() string {
	if s.Mirror == nil {
		return ""
	}
	return cdc.Digest([]any{s.Mirror.Version, s.Publication, s.Tables})
}
