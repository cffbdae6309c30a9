package api

import "github.com/millrace/millrace/pkg/assets"

// Metrics is what is declared about one table.
type Metrics struct {
	Table      assets.Asset    `json:"table"`
	Measures   []assets.Metric `json:"measures"`
	Dimensions []assets.Metric `json:"dimensions"`
}

// Folder is one pipeline.
type Folder struct {
	// Name is etl for f/etl. The folders of users and groups keep their u/ or g/.
	Name  string `json:"folder"`
	Nodes int    `json:"script_count"`
}

// Docs is a folder's description.
type Docs struct {
	Folder   string `json:"folder"`
	Markdown string `json:"markdown"`
}

// MetricsRequest is `metrics query`.
type MetricsRequest struct {
	// Files, if set, give the definitions. They are not deployed.
	Files    map[string][]byte `json:"files,omitzero"`
	Table    string            `json:"table"`
	Measures []string          `json:"measures"`
	By       []string          `json:"by,omitempty"`
	// Where holds SQL conditions, all of which a row must meet.
	Where []string `json:"where,omitempty"`
	// Limit and Format are as in QueryRequest.
	Limit  int    `json:"limit,omitempty"`
	Format string `json:"format,omitempty"`
}
