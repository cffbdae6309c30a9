package events

import (
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Commit is a change to a table that a run has reported.
type Commit struct {
	Table    assets.Asset  `json:"table"`
	Snapshot jobs.Snapshot `json:"snapshot"`
	// Script is empty for a manual write.
	Script string `json:"script,omitempty"`
	// Position is that of the report in the log.
	Position uint64 `json:"position"`
}

// CatalogCompared is the result of comparing a lake's catalog with the commits in the log up to the position Through.
type CatalogCompared struct {
	Lake    string `json:"lake"`
	Through uint64 `json:"through"`
	// Catalog is the catalog's id, and Newest its last snapshot. Both are empty until the lake is created.
	Catalog string        `json:"catalog,omitempty"`
	Newest  jobs.Snapshot `json:"newest"`
	// Loss is set if the catalog lacked some of those commits.
	Loss *CatalogLoss `json:"rewind,omitempty"`
	// Damaged names a file that is missing from each table that lacks any.
	Damaged map[assets.Asset]string `json:"damaged,omitempty"`
}

// CatalogLoss is what a catalog has lost, as by a restore or a failover.
type CatalogLoss struct {
	// Commits are the lost ones, oldest first, and Runs the runs that made them, by id.
	Commits []Commit            `json:"lost,omitempty"`
	Runs    map[string]jobs.Run `json:"runs,omitempty"`
	// BeyondJournal says that the loss goes back further than the journal, so that any table may lack commits.
	BeyondJournal bool `json:"beyond,omitempty"`
	// Tables are those that the catalog still has.
	Tables []assets.Asset `json:"tables,omitempty"`
}

// LossAccepted unblocks a table that has lost commits or is behind its stream, and keeps it as it is.
type LossAccepted struct {
	Table assets.Asset `json:"table"`
	// Reloaded says that a replay or a resync brings back what the stream had sent, which makes up for no lost commit.
	Reloaded bool `json:"reloaded,omitempty"`
}
