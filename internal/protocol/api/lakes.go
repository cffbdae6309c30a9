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
	// Note says how many inputs were discarded, and gives the command that loads them again.
	Note string `json:"note,omitempty"`
}

// MaintainRequest is `ducklake maintain`. With no lake, it is for all.
type MaintainRequest struct {
	ID    string            `json:"id,omitempty"`
	Files map[string][]byte `json:"files,omitzero"`
	Lake  string            `json:"lake,omitempty"`
}

// Compaction counts the files that were merged or rewritten, and those that took their place.
type Compaction struct {
	Replaced int64 `json:"files_replaced"`
	Written  int64 `json:"files_written"`
}

// Maintained is what maintenance did to one lake. Its run's result holds one for each, by name.
type Maintained struct {
	Compaction
	Expired int64 `json:"snapshots_expired"`
	Removed int64 `json:"files_removed"`
	Orphans int64 `json:"orphans_removed"`
}

// Verified is `ducklake verify` for one lake.
type Verified struct {
	Lake  string `json:"lake"`
	Files int64  `json:"files"`
	Bytes int64  `json:"bytes"`
	// Unchecked counts the files that lie outside the lake's folder.
	Unchecked int64         `json:"unchecked"`
	Damaged   []DamagedFile `json:"damaged"`
	// Problems say, each with its fix, what the catalog lacks of the commits that it had acknowledged.
	Problems []string `json:"problems"`
}

// DamagedFile is one that is not as the catalog has it.
type DamagedFile struct {
	Table   string `json:"table"`
	File    string `json:"file"`
	Problem string `json:"problem"`
	// Live is false if only earlier snapshots read the file.
	Live bool `json:"live"`
}

// AcceptLossRequest is `ducklake accept-loss`.
type AcceptLossRequest struct {
	Table string `json:"table"`
}

// AcceptedLoss says what the table was blocked for.
type AcceptedLoss struct {
	Table assets.Asset `json:"table"`
	Loss  string       `json:"loss"`
}

// RenameRequest is `ducklake rename`.
type RenameRequest struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Renamed says in which snapshot a table got its name.
type Renamed struct {
	From     assets.Asset `json:"from"`
	To       assets.Asset `json:"to"`
	Snapshot int64        `json:"snapshot_id"`
	// Outdated are the files of the deployed scripts that still have the old name.
	Outdated []string `json:"outdated"`
}

// ReleaseRequest is `ducklake release`.
type ReleaseRequest struct {
	Table string `json:"table"`
	// Files are the working tree of a local command.
	Files map[string][]byte `json:"files,omitzero"`
}

// Released names the script that had made a table. It is empty if the table was released before.
type Released struct {
	Table  assets.Asset `json:"table"`
	Script string       `json:"script"`
	// Tables are those that were released, if Table is a pattern.
	Tables []assets.Asset `json:"tables,omitempty"`
	// HasLoader says that the table keeps its script, and that only the inputs which that does not follow were given up.
	HasLoader bool `json:"has_loader,omitempty"`
}
