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
