// Package deploy compiles a workspace's files into a checked graph.
package deploy

import (
	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Format is the version of a stored Deployment.
const Format = 2

// Deployment is an immutable copy of a workspace and what was compiled from it.
// It survives a round trip through encoding/json.
type Deployment struct {
	Format int `json:"format"`
	// ID is a hash of the files, the settings that affect compilation, and the compiler's version.
	ID string `json:"id"`
	// Files holds the workspace's files by their slash-separated relative path.
	Files map[string][]byte `json:"files"`
	// Scripts holds every script, node or not, by its path, such as f/etl/orders.
	Scripts   map[string]*Script  `json:"scripts"`
	Schedules []Schedule          `json:"schedules,omitempty"`
	Triggers  []Trigger           `json:"triggers,omitempty"`
	Variables map[string]Variable `json:"variables,omitempty"`
	Resources map[string]Resource `json:"resources,omitempty"`
	// Macros holds the macros of all libraries, by name in lower case.
	Macros      map[string]Macro     `json:"macros,omitempty"`
	Maintenance settings.Maintenance `json:"upkeep,omitzero"`
	// Problems holds every error and warning, in order of place.
	Problems []diagnostic.Diagnostic `json:"problems,omitempty"`
}

// Language is a script's language, by Windmill's name for it.
type Language string

// The languages that workers run.
const (
	DuckDB     Language = "duckdb"
	Python     Language = "python3"
	TypeScript Language = "bun"
	Bash       Language = "bash"
	PostgreSQL Language = "postgresql"
	DBT        Language = "dbt"
)

// Script is one compiled script.
type Script struct {
	Path     string   `json:"path"`
	File     string   `json:"file"`
	Language Language `json:"language"`
	// Summary is from the script's metadata.
	Summary string `json:"summary,omitempty"`
	// Hash changes when the script, its metadata, its lock or a script that it imports does.
	Hash string `json:"hash"`
	// Definition is set for a managed script. It changes only with the query, its parameters and its macros.
	Definition string `json:"definition,omitempty"`
	// Volatile is set when a managed script reads something with no version, such as a data table, a URL or the clock.
	Volatile bool `json:"volatile,omitempty"`
	// RefreshObstacle is set for a replace whose text shows that it cannot be refreshed incrementally, and says why.
	RefreshObstacle string `json:"refresh_obstacle,omitempty"`
	// Node is set when the script takes part in the graph.
	Node        bool               `json:"node,omitempty"`
	Annotations assets.Annotations `json:"annotations"`
	// DBT is set for a dbt project, whose files are in Imports.
	DBT *workspace.DBTProject `json:"dbt,omitempty"`
	// Library is set for a library of macros, which is drawn and never run.
	Library *Library `json:"library,omitempty"`
	// TestsOf is set for the node that runs another script's deferred tests, and shares its file. Awaits are the tables that they wait for.
	TestsOf string         `json:"tests_of,omitempty"`
	Awaits  []assets.Asset `json:"awaits,omitempty"`
	// Tag is the worker tag; never empty.
	Tag string `json:"tag"`
	// Params are the arguments, in the order that main takes them.
	Params []Param `json:"params,omitempty"`
	// AnyParams is set when main also takes arguments of any other name.
	AnyParams bool `json:"any_params,omitempty"`
	// HasPreprocessor is set when an event goes through a preprocessor, which has PreprocessorParams, on its way to main.
	HasPreprocessor    bool    `json:"has_preprocessor,omitempty"`
	PreprocessorParams []Param `json:"preprocessor_params,omitempty"`
	// UsesTriggerEvents is set when the script has the table or the parameter trigger_events.
	UsesTriggerEvents bool `json:"names_events,omitempty"`
	// Packages are the third-party requirements of the script and of those it imports:
	// PyPI specifiers, or npm names with an optional @version. Sorted.
	Packages []string `json:"packages,omitempty"`
	// PythonVersion is the interpreter that a comment or the lock asks for, such as 3.12 or >=3.11; it may be empty.
	PythonVersion string `json:"python_version,omitempty"`
	// Imports are the workspace's files that the script imports, directly or not. Sorted.
	Imports []string `json:"imports,omitempty"`

	Reads  []assets.Asset `json:"reads,omitempty"`
	Writes []assets.Asset `json:"writes,omitempty"`
	// Mentions are the stores and resources that the script opens, where it is not known whether it reads or writes them.
	Mentions []assets.Asset `json:"mentions,omitempty"`
	// Triggers are the assets whose change makes the script due. Like Reads, they may be patterns.
	Triggers []assets.Asset `json:"triggers,omitempty"`
	// Unversioned is set when the result may differ though no lake table or object in Reads has:
	// the script reads a data table, a resource, a URL, a local file, a computed path, or nothing.
	Unversioned bool `json:"unversioned,omitempty"`
	// Limit is from the script's metadata.
	Limit events.Limit `json:"limit,omitzero"`
	// NeedsEvent is set when only a native event, a webhook or an upload can start the script.
	NeedsEvent bool `json:"needs_event,omitempty"`

	// Errors are the problems that stop this script from running, those in its schedule included.
	Errors []diagnostic.Diagnostic `json:"errors,omitempty"`
}

// The parts of a deployment that are taken as they were read.
type (
	// Param is one argument of a script.
	Param = infer.Param
	// Schedule starts a script at the times of a cron line.
	Schedule = workspace.Schedule
	// Trigger is a .<kind>_trigger.yaml file.
	Trigger = workspace.Trigger
	// Variable is the content of a .variable.yaml file.
	Variable = workspace.Variable
	// Resource is the content of a .resource.yaml file.
	Resource = workspace.Resource
)
