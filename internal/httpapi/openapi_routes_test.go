package httpapi

import (
	"encoding/json"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/compile/graphview"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// operation describes a route. A body is a value of its type, or a media type as text, and nil if there is none.
type operation struct {
	summary string
	// query names parameters, with spaces between them.
	query        string
	takes, gives any
}

type (
	nothing  struct{}
	anything = json.RawMessage
)

const (
	callOptions = "wrap_body raw include_header include_query job_id scheduled_for scheduled_in_secs tag skip_preprocessor"
	anyMedia    = "*/*"
)

var described = map[string]operation{
	"POST /deployments":         {"Deploy a workspace's files, or check them; deploying needs the scope deploy", "", api.DeployRequest{}, api.Deployed{}},
	"GET /pipelines":            {"List the folders that hold nodes", "", nil, []api.Folder{}},
	"GET /pipelines/graph":      {"Draw a folder, as text and in Windmill's shape", "folder", nil, api.Graph{}},
	"GET /pipelines/map":        {"Give a folder's nodes and edges, as the web UI draws them", "folder", nil, graphview.Map{}},
	"GET /pipelines/problems":   {"List a folder's errors and warnings", "folder", nil, []diagnostic.Diagnostic{}},
	"GET /pipelines/partitions": {"Give the states of a script's partitions", "script end", nil, api.Grid{}},
	"GET /pipelines/latest":     {"Give the latest run of each script in a folder", "folder", nil, api.Runs{}},
	"GET /pipelines/docs":       {"Describe a folder in Markdown", "folder", nil, api.Docs{}},
	"POST /pipelines/status":    {"Give the status of each asset of a folder", "", api.StatusRequest{}, api.Status{}},
	"POST /pipelines/verify":    {"Compute a folder's tables again, and compare", "", api.VerificationRequest{}, api.Verification{}},
	"POST /pipelines/run":       {"Start a folder's cascade", "", api.RunRequest{}, api.Accepted{}},
	"POST /pipelines/backfill":  {"Start a range of partitions", "", api.BackfillRequest{}, api.Accepted{}},
	"POST /pipelines/replay":    {"Load kept versions or batches again", "", api.ReplayRequest{}, api.Accepted{}},
	"GET /assets":               {"Describe an asset", "uri", nil, api.Asset{}},

	"GET /drafts":          {"Give a script's text and version", "file", nil, api.Draft{}},
	"PUT /drafts":          {"Save and deploy a script, unless its version has changed", "", api.Draft{}, api.Saved{}},
	"POST /drafts/check":   {"Check and draw a script's unsaved text", "", api.Draft{}, graphview.Map{}},
	"POST /drafts/preview": {"Give the first rows of a DuckDB script's unsaved text", "", api.Draft{}, api.QueryResult{}},

	"GET /changes":               {"Wait for runs to change", "request after wait runs", nil, api.Changes{}},
	"POST /requests/{id}/cancel": {"Cancel the runs of a request", "", nil, nothing{}},
	"GET /runs":                  {"List runs, newest first", "script status limit before cascade brief", nil, api.Runs{}},
	"GET /runs/{id}":             {"Show a run", "", nil, jobs.Run{}},
	"GET /runs/{id}/logs":        {"Give what a run printed", "", nil, api.Logs{}},
	"POST /runs/{id}/cancel":     {"Cancel a run", "", nil, jobs.Run{}},
	"POST /runs/{id}/retry":      {"Try a run again, on the current deployment", "", api.RetryRequest{}, api.Accepted{}},
	"POST /runs/skip":            {"Skip all the failed requests that a script's table lacks", "", api.SkipRequest{}, api.Skipped{}},
	"POST /runs/{id}/skip":       {"Skip a failed run's input, so that the batches behind it load", "", nil, jobs.Run{}},

	"GET /state/{script...}":   {"Give a script's cursor", "", nil, anything{}},
	"PUT /state/{script...}":   {"Set a script's cursor; null clears it", "", anything{}, anything{}},
	"PUT /variables/{path...}": {"Set a variable", "", api.Variable{}, api.VariableSet{}},
	"POST /uploads":            {"Store a file, to be given to a run", "name", anyMedia, api.Object{}},

	"POST /query":              {"Run SQL on the lakes; changes need the scope deploy", "", api.QueryRequest{}, api.QueryResult{}},
	"GET /metrics":             {"List the declared measures and dimensions", "", nil, []api.Metrics{}},
	"POST /metrics/query":      {"Compute measures", "", api.MetricsRequest{}, api.QueryResult{}},
	"GET /lakes":               {"List the lakes", "", nil, []string{}},
	"GET /lakes/{name}/attach": {"Give the SQL, credentials included, with which DuckDB reads a lake", "", nil, api.Attach{}},
	"GET /lakes/snapshots":     {"List the commits that changed a table", "table", nil, []catalog.Snapshot{}},
	"GET /lakes/verify":        {"Check that a lake's files are whole", "lake", nil, []api.Verified{}},
	"POST /lakes/maintain":     {"Start maintenance", "", api.MaintainRequest{}, api.Accepted{}},
	"POST /lakes/accept-loss":  {"Unblock a table that lacks commits", "", api.AcceptLossRequest{}, api.AcceptedLoss{}},
	"POST /lakes/release":      {"Keep a table whose script is gone as it is", "", api.ReleaseRequest{}, api.Released{}},
	"POST /lakes/rename":       {"Rename a table, with its receipts", "", api.RenameRequest{}, api.Renamed{}},
	"POST /lakes/restore":      {"Put a table back as it was before a run", "", api.RestoreRequest{}, api.Restored{}},

	"GET /triggers":            {"Give the status of each trigger", "", nil, api.Triggers{}},
	"POST /triggers/steer":     {"Pause, resume or resync a trigger", "", api.TriggerActionRequest{}, api.Triggers{}},
	"POST /triggers/drop-slot": {"Drop the replication slot of a removed trigger", "", api.DropSlotRequest{}, api.Triggers{}},
	"GET /workers":             {"List the workers, and each tag's queue", "", nil, leader.Fleet{}},
	"POST /secrets/reseal":     {"Seal all secrets with the newest key", "", nil, api.Resealed{}},
	"GET /tokens":              {"List the API tokens", "", nil, api.Tokens{}},
	"POST /tokens":             {"Make an API token", "", api.Token{}, api.NewToken{}},
	"DELETE /tokens/{name}":    {"Revoke an API token", "", nil, nothing{}},

	"POST /jobs/run/p/{path...}":                  {"Start a script, and give the run's id", callOptions, anyMedia, "text/plain"},
	"POST /jobs/run_wait_result/p/{path...}":      {"Run a script, and give its result", callOptions, anyMedia, anyMedia},
	"GET /jobs/run_wait_result/p/{path...}":       {"Run a script, and give its result", "payload " + callOptions, nil, anyMedia},
	"POST /jobs/run_and_stream/p/{path...}":       {"Run a script, and send its outcome as events", callOptions, anyMedia, "text/event-stream"},
	"GET /jobs/run_and_stream/p/{path...}":        {"Run a script, and send its outcome as events", "payload " + callOptions, nil, "text/event-stream"},
	"POST /uploads/p/{path...}":                   {"Start a script with a file, and give the run's id, or its result under wait=true", "name param wait", anyMedia, anyMedia},
	"GET /jobs_u/get/{id}":                        {"Show a run in Windmill's shape", "", nil, anything{}},
	"GET /jobs_u/completed/get_result/{id}":       {"Give a finished run's result", "", nil, anything{}},
	"GET /jobs_u/completed/get_result_maybe/{id}": {"Say whether a run has finished, and give any result", "", nil, anything{}},
}

// outerOperations are the routes outside a workspace.
var outerOperations = map[string]operation{
	"GET /api/workspace": {"Say which workspace this is, and what the token may do", "", nil, api.Identity{}},
	"GET /healthz":       {"Answer while the process runs", "", nil, "text/plain"},
	"GET /readyz":        {"Answer while the process can work", "", nil, "text/plain"},
	"GET /metrics":       {"Give metrics for Prometheus", "", nil, "text/plain"},
}

var parameters = map[string]string{
	"workspace": "The workspace's id, which is default unless the settings name another.",
	"id":        "A UUID. Under /runs, the start of one is enough.",
	"name":      "The name of the lake, token or file.",
	"path":      "A full path, such as f/shop/orders. Its slashes may be escaped or not.",
	"script":    "A script's full path, or its name if that is unique. A list of runs also takes a folder.",
	"folder":    "A pipeline, such as shop or f/shop.",
	"file":      "A script's file, from the root of the workspace.",
	"uri":       "An asset, such as ducklake://main/orders.",
	"table":     "A table, as t, main/t or its URI. The default is the whole lake main.",
	"lake":      "The default is every lake.",
	"end":       "The last partition to give. The default is the present one.",
	"request":   "Only the runs of this request.",
	"after":     "The position that the last answer gave.",
	"wait":      "For changes, how long to wait for one, such as 10s. For an upload, true waits for the result.",
	"runs":      "false leaves the runs out.",
	"status":    "Only the runs with this status.",
	"limit":     "The most runs to give. The default is all.",
	"before":    "Only the runs that are older than the one with this id.",
	"cascade":   "Only the runs with this root cause.",
	"brief":     "true leaves out results and other large fields.",
	"param":     "The script's parameter that takes the file, if it has several.",

	"payload":           "The body, as JSON in base64.",
	"wrap_body":         "true passes the whole body as the argument body.",
	"raw":               "true adds the argument raw_string.",
	"include_header":    "Headers to add as arguments, with commas.",
	"include_query":     "Query parameters to add as arguments, with commas.",
	"job_id":            "A UUID for the run. A request that repeats one starts nothing.",
	"scheduled_for":     "An RFC 3339 time before which the run does not start.",
	"scheduled_in_secs": "A delay before the run starts.",
	"tag":               "The workers that run it. It needs the scope run.",
	"skip_preprocessor": "true calls main directly. It needs the scope run.",
}
