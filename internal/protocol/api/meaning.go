package api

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
