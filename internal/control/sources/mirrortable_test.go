package sources

import (
	"encoding/json"
	"testing"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/triggers"
)

func TestAMirrorLeavesOutAnExcludedColumnUnderItsNewName(t *testing.T) {
	m := &Mirror{subscriber: cdc.Subscriber{File: []byte(`{"exclude_columns": ["users.ssn"]}`)}}
	if err := m.LeaveOut(triggers.Table{Excluded: []string{"Social.No"}}); err != nil {
		t.Fatal(err)
	}
	var selection cdc.Selection
	if err := json.Unmarshal(m.subscriber.File, &selection); err != nil {
		t.Fatal(err)
	}
	for column, want := range map[string]bool{"ssn": true, "Social.No": true, "name": false} {
		if got := selection.ExcludesColumn("public", "users", column); got != want {
			t.Errorf("%s is excluded: %t", column, got)
		}
	}
}
