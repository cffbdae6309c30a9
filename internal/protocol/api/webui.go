package api

import (
	"encoding/json"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// Login is a token, to be kept in a cookie. An empty one signs out.
type Login struct {
	Token string `json:"token"`
}

// Asset is all that a deployment and a catalog say about one asset.
type Asset struct {
	Asset assets.Asset `json:"asset"`
	// SQL names the asset in a query, if one can read it.
	SQL string `json:"sql,omitempty"`
	// Exists is set for a lake table that has been made. Until then, Columns are those that it will have.
	Exists    bool          `json:"exists"`
	Columns   []lake.Column `json:"columns"`
	Producers []string      `json:"producers"`
	Consumers []string      `json:"consumers"`
	// Upstream says where each column comes from, and Downstream where each goes.
	Upstream   map[string][]assets.Column `json:"upstream"`
	Downstream map[string][]assets.Column `json:"downstream"`
	// Tests are the declared ones. TestedBy is the latest run that has their outcomes in its result.
	Tests    []string  `json:"tests"`
	TestedBy *jobs.Run `json:"tested_by"`
	// DeferredTestedBy is the same for the tests that run once the tables built from this one have caught up.
	DeferredTestedBy *jobs.Run       `json:"deferred_tested_by,omitempty"`
	Measures         []assets.Metric `json:"measures"`
	Dimensions       []assets.Metric `json:"dimensions"`
	// Partitioned is the script that writes it by partition, if one does.
	Partitioned string `json:"partitioned,omitempty"`
}

// Grid is some of a script's partitions, oldest first.
type Grid struct {
	Grain string `json:"grain"`
	Cells []Cell `json:"cells"`
	// Earlier is the end to ask for next, if there are earlier partitions.
	Earlier string `json:"earlier,omitempty"`
}

// Cell is one partition. Its state is made, stale, failed, running or missing.
type Cell struct {
	Key   string `json:"key"`
	State string `json:"state"`
	// Group names the row that it belongs in, such as a day's month.
	Group  string    `json:"group"`
	Reason string    `json:"reason,omitempty"`
	Run    string    `json:"run,omitempty"`
	At     time.Time `json:"at,omitzero"`
}

// Draft is a script's text. Version is that of the file it was made from, and empty for a new file.
type Draft struct {
	File    string `json:"file"`
	Text    string `json:"text"`
	Version string `json:"version"`
	// Folder is the one to draw.
	Folder string `json:"folder,omitempty"`
	// Partition and Args are for a preview.
	Partition string                     `json:"partition,omitempty"`
	Args      map[string]json.RawMessage `json:"args,omitempty"`
}

// Saved answers the saving of a draft.
type Saved struct {
	Version  string                  `json:"version"`
	Script   string                  `json:"script"`
	Problems []diagnostic.Diagnostic `json:"problems"`
}
