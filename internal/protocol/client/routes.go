package client

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/jobs"
)

func once(ctx context.Context) context.Context { return context.WithValue(ctx, onceOnly{}, true) }

// Deploy sends a workspace.
func (c *Client) Deploy(ctx context.Context, request api.DeployRequest) (api.Deployed, error) {
	return call[api.Deployed](ctx, c, http.MethodPost, "/deployments", request)
}

// Pipelines lists the deployed folders.
func (c *Client) Pipelines(ctx context.Context) ([]api.Folder, error) {
	return call[[]api.Folder](ctx, c, http.MethodGet, "/pipelines", nil)
}

// Graph describes a deployed folder.
func (c *Client) Graph(ctx context.Context, folder string) (api.Graph, error) {
	return call[api.Graph](ctx, c, http.MethodGet, "/pipelines/graph?folder="+url.QueryEscape(folder), nil)
}

// Run starts a cascade. The request's id makes it safe to repeat.
func (c *Client) Run(ctx context.Context, request api.RunRequest) (api.Accepted, error) {
	return call[api.Accepted](ctx, c, http.MethodPost, "/pipelines/run", request)
}

// Backfill starts a range of partitions.
func (c *Client) Backfill(ctx context.Context, request api.BackfillRequest) (api.Accepted, error) {
	return call[api.Accepted](ctx, c, http.MethodPost, "/pipelines/backfill", request)
}

// Replay has a script load kept versions again.
func (c *Client) Replay(ctx context.Context, request api.ReplayRequest) (api.Accepted, error) {
	return call[api.Accepted](ctx, c, http.MethodPost, "/pipelines/replay", request)
}

// Status gives the status of a folder's assets.
func (c *Client) Status(ctx context.Context, request api.StatusRequest) (api.Status, error) {
	return call[api.Status](ctx, c, http.MethodPost, "/pipelines/status", request)
}

// VerifyPipeline computes a folder's tables again, which is too costly to repeat unasked.
func (c *Client) VerifyPipeline(ctx context.Context, request api.VerificationRequest) (api.Verification, error) {
	return call[api.Verification](once(ctx), c, http.MethodPost, "/pipelines/verify", request)
}

// Upload stores a file for a data_upload node.
func (c *Client) Upload(ctx context.Context, name string, file io.ReadSeeker) (api.Object, error) {
	return call[api.Object](ctx, c, http.MethodPost, "/uploads?name="+url.QueryEscape(name), file)
}

// Position is the end of the log, for a first call of Changes.
func (c *Client) Position(ctx context.Context) (uint64, error) {
	changes, err := call[api.Changes](ctx, c, http.MethodGet, "/changes", nil)
	return changes.Position, err
}

// Changes waits until the request ends or, with none, until anything changes.
func (c *Client) Changes(ctx context.Context, request string, after uint64, wait time.Duration) (api.Changes, error) {
	query := url.Values{"request": {request}, "after": {strconv.FormatUint(after, 10)}, "wait": {wait.String()}}
	return call[api.Changes](ctx, c, http.MethodGet, "/changes?"+query.Encode(), nil)
}

// CancelRequest cancels a request's runs.
func (c *Client) CancelRequest(ctx context.Context, id string) error {
	_, err := call[struct{}](ctx, c, http.MethodPost, "/requests/"+url.PathEscape(id)+"/cancel", nil)
	return err
}

// Runs lists runs, newest first. script may also be a folder.
func (c *Client) Runs(ctx context.Context, script, status string, limit int) ([]jobs.Run, error) {
	query := url.Values{"script": {script}, "status": {status}, "limit": {strconv.Itoa(limit)}}
	list, err := call[api.Runs](ctx, c, http.MethodGet, "/runs?"+query.Encode(), nil)
	return list.Runs, err
}

func runRoute(id string) string { return "/runs/" + url.PathEscape(id) }

// FindRun returns the run whose id starts with the given text.
func (c *Client) FindRun(ctx context.Context, id string) (jobs.Run, error) {
	return call[jobs.Run](ctx, c, http.MethodGet, runRoute(id), nil)
}

// Logs returns what a run has printed so far.
func (c *Client) Logs(ctx context.Context, id string) (api.Logs, error) {
	return call[api.Logs](ctx, c, http.MethodGet, runRoute(id)+"/logs", nil)
}

// Cancel stops a run.
func (c *Client) Cancel(ctx context.Context, id string) (jobs.Run, error) {
	return call[jobs.Run](once(ctx), c, http.MethodPost, runRoute(id)+"/cancel", nil)
}

// Skip gives up on a failed run's input.
func (c *Client) Skip(ctx context.Context, id string) (jobs.Run, error) {
	return call[jobs.Run](once(ctx), c, http.MethodPost, runRoute(id)+"/skip", nil)
}

// SkipRequests gives up on all of a script's failed requests.
func (c *Client) SkipRequests(ctx context.Context, request api.SkipRequest) (api.Skipped, error) {
	return call[api.Skipped](ctx, c, http.MethodPost, "/runs/skip", request)
}

// Retry gives an ended run a new attempt.
func (c *Client) Retry(ctx context.Context, id string, request api.RetryRequest) (api.Accepted, error) {
	return call[api.Accepted](ctx, c, http.MethodPost, runRoute(id)+"/retry", request)
}

// State returns a script's cursor, or null.
func (c *Client) State(ctx context.Context, script string) (json.RawMessage, error) {
	return call[json.RawMessage](ctx, c, http.MethodGet, "/state/"+url.PathEscape(script), nil)
}

// SetState replaces a script's cursor. null clears it.
func (c *Client) SetState(ctx context.Context, script string, value json.RawMessage) error {
	_, err := call[json.RawMessage](once(ctx), c, http.MethodPut, "/state/"+url.PathEscape(script), value)
	return err
}

// Query runs SQL on the lake.
func (c *Client) Query(ctx context.Context, request api.QueryRequest) (api.QueryResult, error) {
	if request.Write {
		ctx = once(ctx)
	}
	return call[api.QueryResult](ctx, c, http.MethodPost, "/query", request)
}

// Lakes lists the lakes by name.
func (c *Client) Lakes(ctx context.Context) ([]string, error) {
	return call[[]string](ctx, c, http.MethodGet, "/lakes", nil)
}

// Attach returns the SQL with which a stock DuckDB reads a lake.
func (c *Client) Attach(ctx context.Context, lake string) (api.Attach, error) {
	return call[api.Attach](ctx, c, http.MethodGet, "/lakes/"+url.PathEscape(lake)+"/attach", nil)
}

// Docs describes a deployed folder.
func (c *Client) Docs(ctx context.Context, folder string) (api.Docs, error) {
	return call[api.Docs](ctx, c, http.MethodGet, "/pipelines/docs?folder="+url.QueryEscape(folder), nil)
}

// Metrics lists the declared measures and dimensions.
func (c *Client) Metrics(ctx context.Context) ([]api.Metrics, error) {
	return call[[]api.Metrics](ctx, c, http.MethodGet, "/metrics", nil)
}

// QueryMetrics computes declared measures.
func (c *Client) QueryMetrics(ctx context.Context, request api.MetricsRequest) (api.QueryResult, error) {
	return call[api.QueryResult](ctx, c, http.MethodPost, "/metrics/query", request)
}

// Triggers gives the status of each trigger.
func (c *Client) Triggers(ctx context.Context) (api.Triggers, error) {
	return call[api.Triggers](ctx, c, http.MethodGet, "/triggers", nil)
}

// ControlTrigger pauses, resumes or resyncs a trigger, and returns those that this affects.
func (c *Client) ControlTrigger(ctx context.Context, request api.TriggerActionRequest) (api.Triggers, error) {
	request.ID = uuid.NewString()
	return call[api.Triggers](ctx, c, http.MethodPost, "/triggers/steer", request)
}

// DropSlot drops the replication slot of a removed trigger, and returns the triggers.
func (c *Client) DropSlot(ctx context.Context, request api.DropSlotRequest) (api.Triggers, error) {
	return call[api.Triggers](ctx, c, http.MethodPost, "/triggers/drop-slot", request)
}

// SetVariable stores a variable.
func (c *Client) SetVariable(ctx context.Context, path string, variable api.Variable) (api.VariableSet, error) {
	return call[api.VariableSet](ctx, c, http.MethodPut, "/variables/"+url.PathEscape(path), variable)
}

// Snapshots lists the commits that changed a table, newest first.
func (c *Client) Snapshots(ctx context.Context, table string) ([]catalog.Snapshot, error) {
	return call[[]catalog.Snapshot](ctx, c, http.MethodGet, "/lakes/snapshots?table="+url.QueryEscape(table), nil)
}

// Restore gives a table the rows that it had before a run, and starts the cascade.
func (c *Client) Restore(ctx context.Context, request api.RestoreRequest) (api.Restored, error) {
	return call[api.Restored](once(ctx), c, http.MethodPost, "/lakes/restore", request)
}

// Maintain starts a maintenance run.
func (c *Client) Maintain(ctx context.Context, request api.MaintainRequest) (api.Accepted, error) {
	request.ID = uuid.NewString()
	return call[api.Accepted](ctx, c, http.MethodPost, "/lakes/maintain", request)
}

// Verify compares a lake, or every lake, with its storage.
func (c *Client) Verify(ctx context.Context, lake string) ([]api.Verified, error) {
	return call[[]api.Verified](ctx, c, http.MethodGet, "/lakes/verify?lake="+url.QueryEscape(lake), nil)
}

// AcceptLoss unblocks a table that lacks some of its commits.
func (c *Client) AcceptLoss(ctx context.Context, table string) (api.AcceptedLoss, error) {
	return call[api.AcceptedLoss](ctx, c, http.MethodPost, "/lakes/accept-loss", api.AcceptLossRequest{Table: table})
}

// RenameTable gives a table another name.
func (c *Client) RenameTable(ctx context.Context, request api.RenameRequest) (api.Renamed, error) {
	return call[api.Renamed](ctx, c, http.MethodPost, "/lakes/rename", request)
}

// ReleaseTable keeps a table whose script is gone as it is.
func (c *Client) ReleaseTable(ctx context.Context, request api.ReleaseRequest) (api.Released, error) {
	return call[api.Released](ctx, c, http.MethodPost, "/lakes/release", request)
}

// Workers says who serves which tag.
func (c *Client) Workers(ctx context.Context) (leader.Fleet, error) {
	return call[leader.Fleet](ctx, c, http.MethodGet, "/workers", nil)
}

// Reseal has every secret sealed with the newest key.
func (c *Client) Reseal(ctx context.Context) (api.Resealed, error) {
	return call[api.Resealed](ctx, c, http.MethodPost, "/secrets/reseal", nil)
}

// RollBack undoes the last deploy. A repeat would undo the one before, so it is sent once.
func (c *Client) RollBack(ctx context.Context, request api.DeployRequest) (api.Deployed, error) {
	request.Rollback = true
	return c.Deploy(once(ctx), request)
}

// Tokens lists the stored API tokens.
func (c *Client) Tokens(ctx context.Context) (api.Tokens, error) {
	return call[api.Tokens](ctx, c, http.MethodGet, "/tokens", nil)
}

// CreateToken makes an API token.
func (c *Client) CreateToken(ctx context.Context, token api.Token) (api.NewToken, error) {
	return call[api.NewToken](once(ctx), c, http.MethodPost, "/tokens", token)
}

// RevokeToken ends an API token.
func (c *Client) RevokeToken(ctx context.Context, name string) error {
	_, err := call[struct{}](ctx, c, http.MethodDelete, "/tokens/"+url.PathEscape(name), nil)
	return err
}
