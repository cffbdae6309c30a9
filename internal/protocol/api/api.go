// Package api holds the bodies of the HTTP API, for the server and its client.
package api

import (
	"encoding/json"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// Identity says which workspace a server runs.
type Identity struct {
	Workspace string `json:"workspace"`
	// Local is set for a workspace on this machine, and Open if the caller needs no token.
	Local  bool   `json:"local"`
	Open   bool   `json:"open"`
	Scopes Scopes `json:"scopes"`
}

// DeployRequest sends a workspace's files.
type DeployRequest struct {
	Files map[string][]byte `json:"files"`
	// Partial deploys the valid nodes and marks the broken ones. Only a local host accepts it.
	Partial bool `json:"partial,omitempty"`
	Force   bool `json:"force,omitempty"`
	// AllowOrphans accepts that a cursor, an inbox or a position loses its script. So does Force.
	AllowOrphans bool `json:"allow_orphans,omitempty"`
	// CheckOnly changes nothing.
	CheckOnly bool `json:"check_only,omitempty"`
	// DryRun changes nothing either, but is refused where the deploy would be.
	DryRun bool `json:"dry_run,omitempty"`
	// Rollback takes the files of the deployment before the current one.
	Rollback bool `json:"rollback,omitempty"`
}

// Deployed describes a deployment.
type Deployed struct {
	ID string `json:"deployment"`
	// Changed is false if the deployment was the current one already.
	Changed     bool                    `json:"changed"`
	Nodes       int                     `json:"nodes"`
	Problems    []diagnostic.Diagnostic `json:"problems"`
	Differences []Difference            `json:"changes"`
	// Unbound says, for each SQL node whose queries could not be bound, why not. Only a check gives it.
	Unbound map[string]string `json:"unbound,omitempty"`
}

// RunRequest is `pipeline run`.
type RunRequest struct {
	// ID makes the request safe to repeat.
	ID string `json:"id,omitempty"`
	// Files, if set, are deployed as with DeployRequest.Partial, unless the run is refused.
	Files   map[string][]byte `json:"files,omitzero"`
	Folder  string            `json:"folder"`
	From    string            `json:"from,omitempty"`
	To      []string          `json:"to,omitempty"`
	Args    []Argument        `json:"args,omitempty"`
	Uploads []Argument        `json:"uploads,omitempty"`
	Force   bool              `json:"force,omitempty"`
	DryRun  bool              `json:"dry_run,omitempty"`
	// AllowOrphans is as in DeployRequest.
	AllowOrphans bool `json:"allow_orphans,omitempty"`
	// Partition is the key to run. Without it, each script runs the period that holds the present.
	Partition   string `json:"partition,omitempty"`
	FullRefresh bool   `json:"full_refresh,omitempty"`
}

// Argument gives a value to one parameter. An upload may leave out Name if the script takes one object.
type Argument struct {
	Script string          `json:"script"`
	Name   string          `json:"name,omitempty"`
	Value  json.RawMessage `json:"value"`
}

// Accepted answers a request that starts work.
type Accepted struct {
	Request string `json:"request,omitempty"`
	// Order lists the chosen nodes, each after those that trigger it. Start lists those that always run.
	Order   []string `json:"order"`
	Start   []string `json:"start"`
	LeftOut []string `json:"left_out"`
	// Resumed counts the unfinished runs and due nodes that the request took over.
	Resumed  int                     `json:"resumed,omitempty"`
	Problems []diagnostic.Diagnostic `json:"problems,omitempty"`
	// Steps is how many runs of its script a backfill or a replay expects, and Notice says what it covers.
	Steps  int    `json:"steps,omitempty"`
	Notice string `json:"notice,omitempty"`
}

// SkipRequest is `runs skip --all`.
type SkipRequest struct {
	Script string `json:"script"`
}

// Skipped counts the failed requests that were given up.
type Skipped struct {
	Script   string `json:"script"`
	Requests int    `json:"requests"`
}

// RetryRequest is `runs retry`.
type RetryRequest struct {
	ID string `json:"id,omitempty"`
}

// Changes are the runs that changed after a log position.
type Changes struct {
	Runs []jobs.Run `json:"runs"`
	// Position is what to ask after next.
	Position uint64 `json:"position"`
	// Open is set while the request that was asked about has work left.
	Open       bool   `json:"open"`
	Deployment string `json:"deployment"`
}

// Runs is a list of runs.
type Runs struct {
	Runs []jobs.Run `json:"runs"`
}

// Logs are what a run printed.
type Logs struct {
	ID       string       `json:"id"`
	Attempts []AttemptLog `json:"attempts"`
}

// AttemptLog is what one attempt printed.
type AttemptLog struct {
	Attempt int    `json:"attempt"`
	Text    string `json:"text"`
}

// Object is Windmill's S3Object.
type Object struct {
	Key     string `json:"s3"`
	Storage string `json:"storage,omitempty"`
}

// QueryRequest is `query`.
type QueryRequest struct {
	SQL   string `json:"sql"`
	Write bool   `json:"write,omitempty"`
	// Dir is where relative file names start. Only a local host heeds it.
	Dir string `json:"dir,omitempty"`
	// Limit, if set, is the most rows to give.
	Limit  int    `json:"limit,omitempty"`
	Format string `json:"format,omitempty"`
}

// The other formats of a query's rows: lists of text, and a CSV file that is safe to open in a spreadsheet.
const (
	AsCells = "cells"
	AsCSV   = "csv"
)

// QueryResult holds the rows of the last statement, as objects.
type QueryResult struct {
	Columns []string        `json:"columns"`
	Rows    json.RawMessage `json:"rows"`
	// More says that the limit left rows out. Numeric marks the columns of cells that hold numbers.
	More    bool   `json:"more,omitempty"`
	Numeric []bool `json:"numeric,omitempty"`
	CSV     string `json:"csv,omitempty"`
	// Notes say how files were adjusted for reading.
	Notes []string `json:"notes,omitempty"`
}

// Attach is the SQL with which a stock DuckDB reads a lake.
type Attach struct {
	Lake string `json:"lake"`
	SQL  string `json:"sql"`
}

// Graph is a folder's graph, drawn and in Windmill's shape.
type Graph struct {
	Tree     string                  `json:"tree"`
	Graph    json.RawMessage         `json:"graph"`
	Problems []diagnostic.Diagnostic `json:"problems"`
}

// Resealed is `secrets reseal`.
type Resealed struct {
	Resealed int `json:"resealed"`
	// Changing counts the values that were being set meanwhile, and were left.
	Changing int `json:"changing"`
}

// Difference is one thing that a deploy changes.
type Difference struct {
	// Kind is script, schedule, trigger, variable, resource or file. Change is added, changed or removed.
	Kind   string `json:"kind"`
	Path   string `json:"path"`
	Change string `json:"change"`
}

// Variable is the body with which a variable is set.
type Variable struct {
	Value  string `json:"value"`
	Secret bool   `json:"secret"`
}

// VariableSet answers it, and never holds the value.
type VariableSet struct {
	Path string `json:"path"`
	// Secret is also set for a variable that already was one.
	Secret bool `json:"secret"`
}

// ValueLimit bounds the JSON that sets a variable, a resource or a script's state.
const ValueLimit = 8 << 20
