package api

import (
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// RestoreRequest is `ducklake restore`.
type RestoreRequest struct {
	Table string `json:"table"`
	// Before is the id of a run, or its start.
	Before string `json:"before"`
}

// Restored describes a restore, and the request that brings what follows the table up to date, if anything does.
type Restored struct {
	Table  assets.Asset `json:"table"`
	Before string       `json:"before"`
	// Snapshot is 0 if the table was as it had been already.
	Snapshot int64     `json:"snapshot_id"`
	Rows     jobs.Rows `json:"rows"`
	Cascade  Accepted  `json:"cascade"`
}
