package api

import (
	"encoding/json"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// VerificationRequest is `pipeline verify`.
type VerificationRequest struct {
	Folder string `json:"folder"`
	// Files, if set, give the scripts. They are not deployed.
	Files map[string][]byte `json:"files,omitzero"`
}

// Verification is what `pipeline verify` found.
type Verification struct {
	// OK is false if any table differs.
	OK     bool         `json:"ok"`
	Tables []TableCheck `json:"tables"`
}

// The results of a table's check.
const (
	Equal     = "equal"
	Different = "different"
	Unchecked = "unchecked"
)

// TableCheck is the check of one table, or of one partition.
type TableCheck struct {
	Asset     assets.Asset `json:"asset"`
	Script    string       `json:"script"`
	Partition string       `json:"partition,omitempty"`
	Result    string       `json:"result"`
	// Reason says why it was not checked, how its columns differ, or what the check left out.
	Reason string `json:"reason,omitempty"`
	// Rows counts those that it should have, Missing those of them that it lacks, and Unexpected its others.
	Rows       int64 `json:"rows"`
	Missing    int64 `json:"missing"`
	Unexpected int64 `json:"unexpected"`
	// MissingRows and UnexpectedRows are the first few of each.
	MissingRows    []json.RawMessage `json:"missing_rows,omitempty"`
	UnexpectedRows []json.RawMessage `json:"unexpected_rows,omitempty"`
	// Fix is the command that mends a difference, and Action the same for a program.
	Fix    string            `json:"fix,omitempty"`
	Action diagnostic.Action `json:"action,omitzero"`
}
