# Written by: go test ./internal/httpapi -run OpenAPI -update
openapi: 3.0.3
info:
  description: api.md introduces these routes.
  title: Millrace
  version: "1"
security:
  - token: []
paths:
  /api/w/{workspace}/assets:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.uri'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Asset'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Describe an asset
  /api/w/{workspace}/changes:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.request'
        - $ref: '#/components/parameters/query.after'
        - $ref: '#/components/parameters/query.wait'
        - $ref: '#/components/parameters/query.runs'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Changes'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Wait for runs to change
  /api/w/{workspace}/deployments:
    post:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/DeployRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Deployed'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Deploy a workspace's files, or check them; deploying needs the scope deploy
  /api/w/{workspace}/drafts:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.file'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Draft'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give a script's text and version
    put:
      description: Needs the scope deploy.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Draft'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Saved'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Save and deploy a script, unless its version has changed
  /api/w/{workspace}/drafts/check:
    post:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Draft'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/graphview.Map'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Check and draw a script's unsaved text
  /api/w/{workspace}/drafts/preview:
    post:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Draft'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/QueryResult'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give the first rows of a DuckDB script's unsaved text
  /api/w/{workspace}/jobs/run/p/{path}:
    post:
      description: Needs the scope run, or one for this script alone.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.path'
        - $ref: '#/components/parameters/query.wrap_body'
        - $ref: '#/components/parameters/query.raw'
        - $ref: '#/components/parameters/query.include_header'
        - $ref: '#/components/parameters/query.include_query'
        - $ref: '#/components/parameters/query.job_id'
        - $ref: '#/components/parameters/query.scheduled_for'
        - $ref: '#/components/parameters/query.scheduled_in_secs'
        - $ref: '#/components/parameters/query.tag'
        - $ref: '#/components/parameters/query.skip_preprocessor'
      requestBody:
        content:
          '*/*': {}
      responses:
        2XX:
          content:
            text/plain: {}
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Start a script, and give the run's id
  /api/w/{workspace}/jobs/run_and_stream/p/{path}:
    get:
      description: Needs the scope run, or one for this script alone.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.path'
        - $ref: '#/components/parameters/query.payload'
        - $ref: '#/components/parameters/query.wrap_body'
        - $ref: '#/components/parameters/query.raw'
        - $ref: '#/components/parameters/query.include_header'
        - $ref: '#/components/parameters/query.include_query'
        - $ref: '#/components/parameters/query.job_id'
        - $ref: '#/components/parameters/query.scheduled_for'
        - $ref: '#/components/parameters/query.scheduled_in_secs'
        - $ref: '#/components/parameters/query.tag'
        - $ref: '#/components/parameters/query.skip_preprocessor'
      responses:
        2XX:
          content:
            text/event-stream: {}
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Run a script, and send its outcome as events
    post:
      description: Needs the scope run, or one for this script alone.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.path'
        - $ref: '#/components/parameters/query.wrap_body'
        - $ref: '#/components/parameters/query.raw'
        - $ref: '#/components/parameters/query.include_header'
        - $ref: '#/components/parameters/query.include_query'
        - $ref: '#/components/parameters/query.job_id'
        - $ref: '#/components/parameters/query.scheduled_for'
        - $ref: '#/components/parameters/query.scheduled_in_secs'
        - $ref: '#/components/parameters/query.tag'
        - $ref: '#/components/parameters/query.skip_preprocessor'
      requestBody:
        content:
          '*/*': {}
      responses:
        2XX:
          content:
            text/event-stream: {}
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Run a script, and send its outcome as events
  /api/w/{workspace}/jobs/run_wait_result/p/{path}:
    get:
      description: Needs the scope run, or one for this script alone.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.path'
        - $ref: '#/components/parameters/query.payload'
        - $ref: '#/components/parameters/query.wrap_body'
        - $ref: '#/components/parameters/query.raw'
        - $ref: '#/components/parameters/query.include_header'
        - $ref: '#/components/parameters/query.include_query'
        - $ref: '#/components/parameters/query.job_id'
        - $ref: '#/components/parameters/query.scheduled_for'
        - $ref: '#/components/parameters/query.scheduled_in_secs'
        - $ref: '#/components/parameters/query.tag'
        - $ref: '#/components/parameters/query.skip_preprocessor'
      responses:
        2XX:
          content:
            '*/*': {}
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Run a script, and give its result
    post:
      description: Needs the scope run, or one for this script alone.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.path'
        - $ref: '#/components/parameters/query.wrap_body'
        - $ref: '#/components/parameters/query.raw'
        - $ref: '#/components/parameters/query.include_header'
        - $ref: '#/components/parameters/query.include_query'
        - $ref: '#/components/parameters/query.job_id'
        - $ref: '#/components/parameters/query.scheduled_for'
        - $ref: '#/components/parameters/query.scheduled_in_secs'
        - $ref: '#/components/parameters/query.tag'
        - $ref: '#/components/parameters/query.skip_preprocessor'
      requestBody:
        content:
          '*/*': {}
      responses:
        2XX:
          content:
            '*/*': {}
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Run a script, and give its result
  /api/w/{workspace}/jobs_u/completed/get_result/{id}:
    get:
      description: Needs the scope run, or one for this script alone.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.id'
      responses:
        2XX:
          content:
            application/json:
              schema:
                nullable: true
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give a finished run's result
  /api/w/{workspace}/jobs_u/completed/get_result_maybe/{id}:
    get:
      description: Needs the scope run, or one for this script alone.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.id'
      responses:
        2XX:
          content:
            application/json:
              schema:
                nullable: true
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Say whether a run has finished, and give any result
  /api/w/{workspace}/jobs_u/get/{id}:
    get:
      description: Needs the scope run, or one for this script alone.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.id'
      responses:
        2XX:
          content:
            application/json:
              schema:
                nullable: true
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Show a run in Windmill's shape
  /api/w/{workspace}/lakes:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      responses:
        2XX:
          content:
            application/json:
              schema:
                items:
                  type: string
                nullable: true
                type: array
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: List the lakes
  /api/w/{workspace}/lakes/{name}/attach:
    get:
      description: Needs the scope admin.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.name'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Attach'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give the SQL, credentials included, with which DuckDB reads a lake
  /api/w/{workspace}/lakes/accept-loss:
    post:
      description: Needs the scope deploy.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/AcceptLossRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/AcceptedLoss'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Unblock a table that lacks commits
  /api/w/{workspace}/lakes/maintain:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/MaintainRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Accepted'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Start maintenance
  /api/w/{workspace}/lakes/release:
    post:
      description: Needs the scope deploy.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ReleaseRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Released'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Keep a table whose script is gone as it is
  /api/w/{workspace}/lakes/rename:
    post:
      description: Needs the scope deploy.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/RenameRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Renamed'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Rename a table, with its receipts
  /api/w/{workspace}/lakes/restore:
    post:
      description: Needs the scope deploy.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/RestoreRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Restored'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Put a table back as it was before a run
  /api/w/{workspace}/lakes/snapshots:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.table'
      responses:
        2XX:
          content:
            application/json:
              schema:
                items:
                  $ref: '#/components/schemas/catalog.Snapshot'
                nullable: true
                type: array
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: List the commits that changed a table
  /api/w/{workspace}/lakes/verify:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.lake'
      responses:
        2XX:
          content:
            application/json:
              schema:
                items:
                  $ref: '#/components/schemas/Verified'
                nullable: true
                type: array
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Check that a lake's files are whole
  /api/w/{workspace}/metrics:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      responses:
        2XX:
          content:
            application/json:
              schema:
                items:
                  $ref: '#/components/schemas/Metrics'
                nullable: true
                type: array
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: List the declared measures and dimensions
  /api/w/{workspace}/metrics/query:
    post:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/MetricsRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/QueryResult'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Compute measures
  /api/w/{workspace}/pipelines:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      responses:
        2XX:
          content:
            application/json:
              schema:
                items:
                  $ref: '#/components/schemas/Folder'
                nullable: true
                type: array
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: List the folders that hold nodes
  /api/w/{workspace}/pipelines/backfill:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/BackfillRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Accepted'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Start a range of partitions
  /api/w/{workspace}/pipelines/docs:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.folder'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Docs'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Describe a folder in Markdown
  /api/w/{workspace}/pipelines/graph:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.folder'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Graph'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Draw a folder, as text and in Windmill's shape
  /api/w/{workspace}/pipelines/latest:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.folder'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Runs'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give the latest run of each script in a folder
  /api/w/{workspace}/pipelines/map:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.folder'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/graphview.Map'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give a folder's nodes and edges, as the web UI draws them
  /api/w/{workspace}/pipelines/partitions:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.script'
        - $ref: '#/components/parameters/query.end'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Grid'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give the states of a script's partitions
  /api/w/{workspace}/pipelines/problems:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.folder'
      responses:
        2XX:
          content:
            application/json:
              schema:
                items:
                  $ref: '#/components/schemas/diagnostic.Diagnostic'
                nullable: true
                type: array
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: List a folder's errors and warnings
  /api/w/{workspace}/pipelines/replay:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ReplayRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Accepted'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Load kept versions or batches again
  /api/w/{workspace}/pipelines/run:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/RunRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Accepted'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Start a folder's cascade
  /api/w/{workspace}/pipelines/status:
    post:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/StatusRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Status'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give the status of each asset of a folder
  /api/w/{workspace}/pipelines/verify:
    post:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/VerificationRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Verification'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Compute a folder's tables again, and compare
  /api/w/{workspace}/query:
    post:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/QueryRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/QueryResult'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Run SQL on the lakes; changes need the scope deploy
  /api/w/{workspace}/requests/{id}/cancel:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.id'
      responses:
        2XX:
          content:
            application/json:
              schema:
                properties: {}
                type: object
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Cancel the runs of a request
  /api/w/{workspace}/runs:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.script'
        - $ref: '#/components/parameters/query.status'
        - $ref: '#/components/parameters/query.limit'
        - $ref: '#/components/parameters/query.before'
        - $ref: '#/components/parameters/query.cascade'
        - $ref: '#/components/parameters/query.brief'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Runs'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: List runs, newest first
  /api/w/{workspace}/runs/{id}:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.id'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/jobs.Run'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Show a run
  /api/w/{workspace}/runs/{id}/cancel:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.id'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/jobs.Run'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Cancel a run
  /api/w/{workspace}/runs/{id}/logs:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.id'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Logs'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give what a run printed
  /api/w/{workspace}/runs/{id}/retry:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.id'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/RetryRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Accepted'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Try a run again, on the current deployment
  /api/w/{workspace}/runs/{id}/skip:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.id'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/jobs.Run'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Skip a failed run's input, so that the batches behind it load
  /api/w/{workspace}/runs/skip:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/SkipRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Skipped'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Skip all the failed requests that a script's table lacks
  /api/w/{workspace}/secrets/reseal:
    post:
      description: Needs the scope admin.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Resealed'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Seal all secrets with the newest key
  /api/w/{workspace}/state/{script}:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.script'
      responses:
        2XX:
          content:
            application/json:
              schema:
                nullable: true
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give a script's cursor
    put:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.script'
      requestBody:
        content:
          application/json:
            schema:
              nullable: true
      responses:
        2XX:
          content:
            application/json:
              schema:
                nullable: true
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Set a script's cursor; null clears it
  /api/w/{workspace}/tokens:
    get:
      description: Needs the scope admin.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Tokens'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: List the API tokens
    post:
      description: Needs the scope admin.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Token'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/NewToken'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Make an API token
  /api/w/{workspace}/tokens/{name}:
    delete:
      description: Needs the scope admin.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.name'
      responses:
        2XX:
          content:
            application/json:
              schema:
                properties: {}
                type: object
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Revoke an API token
  /api/w/{workspace}/triggers:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Triggers'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Give the status of each trigger
  /api/w/{workspace}/triggers/drop-slot:
    post:
      description: Needs the scope deploy.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/DropSlotRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Triggers'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Drop the replication slot of a removed trigger
  /api/w/{workspace}/triggers/steer:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/TriggerActionRequest'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Triggers'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Pause, resume or resync a trigger
  /api/w/{workspace}/uploads:
    post:
      description: Needs the scope run.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/query.name'
      requestBody:
        content:
          '*/*': {}
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Object'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Store a file, to be given to a run
  /api/w/{workspace}/uploads/p/{path}:
    post:
      description: Needs the scope run, or one for this script alone.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.path'
        - $ref: '#/components/parameters/query.name'
        - $ref: '#/components/parameters/query.param'
        - $ref: '#/components/parameters/query.wait'
      requestBody:
        content:
          '*/*': {}
      responses:
        2XX:
          content:
            '*/*': {}
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Start a script with a file, and give the run's id, or its result under wait=true
  /api/w/{workspace}/variables/{path}:
    put:
      description: Needs the scope deploy.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
        - $ref: '#/components/parameters/path.path'
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/Variable'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/VariableSet'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Set a variable
  /api/w/{workspace}/workers:
    get:
      description: Needs the scope read.
      parameters:
        - $ref: '#/components/parameters/path.workspace'
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/leader.Fleet'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: List the workers, and each tag's queue
  /api/workspace:
    get:
      parameters: []
      responses:
        2XX:
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Identity'
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      summary: Say which workspace this is, and what the token may do
  /healthz:
    get:
      parameters: []
      responses:
        2XX:
          content:
            text/plain: {}
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      security: []
      summary: Answer while the process runs
  /metrics:
    get:
      parameters: []
      responses:
        2XX:
          content:
            text/plain: {}
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      security: []
      summary: Give metrics for Prometheus
  /readyz:
    get:
      parameters: []
      responses:
        2XX:
          content:
            text/plain: {}
          description: Done.
        default:
          $ref: '#/components/responses/Refusal'
      security: []
      summary: Answer while the process can work
components:
  parameters:
    path.id:
      description: A UUID. Under /runs, the start of one is enough.
      in: path
      name: id
      required: true
      schema:
        type: string
    path.name:
      description: The name of the lake, token or file.
      in: path
      name: name
      required: true
      schema:
        type: string
    path.path:
      description: A full path, such as f/shop/orders. Its slashes may be escaped or not.
      in: path
      name: path
      required: true
      schema:
        type: string
    path.script:
      description: A script's full path, or its name if that is unique. A list of runs also takes a folder.
      in: path
      name: script
      required: true
      schema:
        type: string
    path.workspace:
      description: The workspace's id, which is default unless the settings name another.
      in: path
      name: workspace
      required: true
      schema:
        type: string
    query.after:
      description: The position that the last answer gave.
      in: query
      name: after
      required: false
      schema:
        type: string
    query.before:
      description: Only the runs that are older than the one with this id.
      in: query
      name: before
      required: false
      schema:
        type: string
    query.brief:
      description: true leaves out results and other large fields.
      in: query
      name: brief
      required: false
      schema:
        type: string
    query.cascade:
      description: Only the runs with this root cause.
      in: query
      name: cascade
      required: false
      schema:
        type: string
    query.end:
      description: The last partition to give. The default is the present one.
      in: query
      name: end
      required: false
      schema:
        type: string
    query.file:
      description: A script's file, from the root of the workspace.
      in: query
      name: file
      required: false
      schema:
        type: string
    query.folder:
      description: A pipeline, such as shop or f/shop.
      in: query
      name: folder
      required: false
      schema:
        type: string
    query.include_header:
      description: Headers to add as arguments, with commas.
      in: query
      name: include_header
      required: false
      schema:
        type: string
    query.include_query:
      description: Query parameters to add as arguments, with commas.
      in: query
      name: include_query
      required: false
      schema:
        type: string
    query.job_id:
      description: A UUID for the run. A request that repeats one starts nothing.
      in: query
      name: job_id
      required: false
      schema:
        type: string
    query.lake:
      description: The default is every lake.
      in: query
      name: lake
      required: false
      schema:
        type: string
    query.limit:
      description: The most runs to give. The default is all.
      in: query
      name: limit
      required: false
      schema:
        type: string
    query.name:
      description: The name of the lake, token or file.
      in: query
      name: name
      required: false
      schema:
        type: string
    query.param:
      description: The script's parameter that takes the file, if it has several.
      in: query
      name: param
      required: false
      schema:
        type: string
    query.payload:
      description: The body, as JSON in base64.
      in: query
      name: payload
      required: false
      schema:
        type: string
    query.raw:
      description: true adds the argument raw_string.
      in: query
      name: raw
      required: false
      schema:
        type: string
    query.request:
      description: Only the runs of this request.
      in: query
      name: request
      required: false
      schema:
        type: string
    query.runs:
      description: false leaves the runs out.
      in: query
      name: runs
      required: false
      schema:
        type: string
    query.scheduled_for:
      description: An RFC 3339 time before which the run does not start.
      in: query
      name: scheduled_for
      required: false
      schema:
        type: string
    query.scheduled_in_secs:
      description: A delay before the run starts.
      in: query
      name: scheduled_in_secs
      required: false
      schema:
        type: string
    query.script:
      description: A script's full path, or its name if that is unique. A list of runs also takes a folder.
      in: query
      name: script
      required: false
      schema:
        type: string
    query.skip_preprocessor:
      description: true calls main directly. It needs the scope run.
      in: query
      name: skip_preprocessor
      required: false
      schema:
        type: string
    query.status:
      description: Only the runs with this status.
      in: query
      name: status
      required: false
      schema:
        type: string
    query.table:
      description: A table, as t, main/t or its URI. The default is the whole lake main.
      in: query
      name: table
      required: false
      schema:
        type: string
    query.tag:
      description: The workers that run it. It needs the scope run.
      in: query
      name: tag
      required: false
      schema:
        type: string
    query.uri:
      description: An asset, such as ducklake://main/orders.
      in: query
      name: uri
      required: false
      schema:
        type: string
    query.wait:
      description: For changes, how long to wait for one, such as 10s. For an upload, true waits for the result.
      in: query
      name: wait
      required: false
      schema:
        type: string
    query.wrap_body:
      description: true passes the whole body as the argument body.
      in: query
      name: wrap_body
      required: false
      schema:
        type: string
  responses:
    Refusal:
      content:
        application/json:
          schema:
            $ref: '#/components/schemas/Refusal'
      description: The cause, and the fix where one is known.
  schemas:
    AcceptLossRequest:
      properties:
        table:
          type: string
      type: object
    Accepted:
      properties:
        left_out:
          items:
            type: string
          nullable: true
          type: array
        notice:
          type: string
        order:
          items:
            type: string
          nullable: true
          type: array
        problems:
          items:
            $ref: '#/components/schemas/diagnostic.Diagnostic'
          nullable: true
          type: array
        request:
          type: string
        resumed:
          type: integer
        start:
          items:
            type: string
          nullable: true
          type: array
        steps:
          type: integer
      type: object
    AcceptedLoss:
      properties:
        loss:
          type: string
        table:
          type: string
      type: object
    Argument:
      properties:
        name:
          type: string
        script:
          type: string
        value:
          nullable: true
      type: object
    Asset:
      properties:
        asset:
          type: string
        columns:
          items:
            $ref: '#/components/schemas/catalog.Column'
          nullable: true
          type: array
        consumers:
          items:
            type: string
          nullable: true
          type: array
        deferred_tested_by:
          allOf:
            - $ref: '#/components/schemas/jobs.Run'
          nullable: true
        dimensions:
          items:
            $ref: '#/components/schemas/assets.Metric'
          nullable: true
          type: array
        downstream:
          additionalProperties:
            items:
              $ref: '#/components/schemas/assets.Column'
            nullable: true
            type: array
          nullable: true
          type: object
        exists:
          type: boolean
        measures:
          items:
            $ref: '#/components/schemas/assets.Metric'
          nullable: true
          type: array
        partitioned:
          type: string
        producers:
          items:
            type: string
          nullable: true
          type: array
        sql:
          type: string
        tested_by:
          allOf:
            - $ref: '#/components/schemas/jobs.Run'
          nullable: true
        tests:
          items:
            type: string
          nullable: true
          type: array
        upstream:
          additionalProperties:
            items:
              $ref: '#/components/schemas/assets.Column'
            nullable: true
            type: array
          nullable: true
          type: object
      type: object
    AssetStatus:
      properties:
        action:
          $ref: '#/components/schemas/diagnostic.Action'
        asset:
          allOf:
            - type: string
          nullable: true
        fix:
          type: string
        last_change:
          allOf:
            - format: date-time
              type: string
          nullable: true
        last_success:
          allOf:
            - format: date-time
              type: string
          nullable: true
        notes:
          items:
            type: string
          nullable: true
          type: array
        partitions:
          allOf:
            - $ref: '#/components/schemas/PartitionStatus'
          nullable: true
        quarantined:
          type: integer
        reasons:
          items:
            type: string
          nullable: true
          type: array
        script:
          type: string
        source:
          type: string
        state:
          type: string
        waiting_on:
          items:
            type: string
          nullable: true
          type: array
      type: object
    Attach:
      properties:
        lake:
          type: string
        sql:
          type: string
      type: object
    AttemptLog:
      properties:
        attempt:
          type: integer
        text:
          type: string
      type: object
    BackfillRequest:
      properties:
        end:
          type: string
        files:
          additionalProperties:
            format: byte
            type: string
          nullable: true
          type: object
        force:
          type: boolean
        id:
          type: string
        parallel:
          type: integer
        script:
          type: string
        start:
          type: string
      type: object
    Cell:
      properties:
        at:
          format: date-time
          type: string
        group:
          type: string
        key:
          type: string
        reason:
          type: string
        run:
          type: string
        state:
          type: string
      type: object
    Changes:
      properties:
        deployment:
          type: string
        open:
          type: boolean
        position:
          type: integer
        runs:
          items:
            $ref: '#/components/schemas/jobs.Run'
          nullable: true
          type: array
      type: object
    DamagedFile:
      properties:
        file:
          type: string
        live:
          type: boolean
        problem:
          type: string
        table:
          type: string
      type: object
    DeployRequest:
      properties:
        allow_orphans:
          type: boolean
        check_only:
          type: boolean
        dry_run:
          type: boolean
        files:
          additionalProperties:
            format: byte
            type: string
          nullable: true
          type: object
        force:
          type: boolean
        partial:
          type: boolean
        rollback:
          type: boolean
      type: object
    Deployed:
      properties:
        changed:
          type: boolean
        changes:
          items:
            $ref: '#/components/schemas/Difference'
          nullable: true
          type: array
        deployment:
          type: string
        nodes:
          type: integer
        problems:
          items:
            $ref: '#/components/schemas/diagnostic.Diagnostic'
          nullable: true
          type: array
        unbound:
          additionalProperties:
            type: string
          nullable: true
          type: object
      type: object
    Difference:
      properties:
        change:
          type: string
        kind:
          type: string
        path:
          type: string
      type: object
    Docs:
      properties:
        folder:
          type: string
        markdown:
          type: string
      type: object
    Draft:
      properties:
        args:
          additionalProperties:
            nullable: true
          nullable: true
          type: object
        file:
          type: string
        folder:
          type: string
        partition:
          type: string
        text:
          type: string
        version:
          type: string
      type: object
    DropSlotRequest:
      properties:
        forget:
          type: boolean
        slot:
          type: string
      type: object
    Folder:
      properties:
        folder:
          type: string
        script_count:
          type: integer
      type: object
    Graph:
      properties:
        graph:
          nullable: true
        problems:
          items:
            $ref: '#/components/schemas/diagnostic.Diagnostic'
          nullable: true
          type: array
        tree:
          type: string
      type: object
    Grid:
      properties:
        cells:
          items:
            $ref: '#/components/schemas/Cell'
          nullable: true
          type: array
        earlier:
          type: string
        grain:
          type: string
      type: object
    Identity:
      properties:
        local:
          type: boolean
        open:
          type: boolean
        scopes:
          items:
            type: string
          nullable: true
          type: array
        workspace:
          type: string
      type: object
    Logs:
      properties:
        attempts:
          items:
            $ref: '#/components/schemas/AttemptLog'
          nullable: true
          type: array
        id:
          type: string
      type: object
    MaintainRequest:
      properties:
        files:
          additionalProperties:
            format: byte
            type: string
          nullable: true
          type: object
        id:
          type: string
        lake:
          type: string
      type: object
    Metrics:
      properties:
        dimensions:
          items:
            $ref: '#/components/schemas/assets.Metric'
          nullable: true
          type: array
        measures:
          items:
            $ref: '#/components/schemas/assets.Metric'
          nullable: true
          type: array
        table:
          type: string
      type: object
    MetricsRequest:
      properties:
        by:
          items:
            type: string
          nullable: true
          type: array
        files:
          additionalProperties:
            format: byte
            type: string
          nullable: true
          type: object
        format:
          type: string
        limit:
          type: integer
        measures:
          items:
            type: string
          nullable: true
          type: array
        table:
          type: string
        where:
          items:
            type: string
          nullable: true
          type: array
      type: object
    NewToken:
      properties:
        created_at:
          format: date-time
          type: string
        expires_at:
          format: date-time
          type: string
        name:
          type: string
        scopes:
          items:
            type: string
          nullable: true
          type: array
        token:
          type: string
      type: object
    Object:
      properties:
        s3:
          type: string
        storage:
          type: string
      type: object
    PartitionStatus:
      properties:
        failed:
          items:
            type: string
          nullable: true
          type: array
        made:
          type: integer
        missing:
          items:
            type: string
          nullable: true
          type: array
        stale:
          items:
            type: string
          nullable: true
          type: array
      type: object
    QueryRequest:
      properties:
        dir:
          type: string
        format:
          type: string
        limit:
          type: integer
        sql:
          type: string
        write:
          type: boolean
      type: object
    QueryResult:
      properties:
        columns:
          items:
            type: string
          nullable: true
          type: array
        csv:
          type: string
        more:
          type: boolean
        notes:
          items:
            type: string
          nullable: true
          type: array
        numeric:
          items:
            type: boolean
          nullable: true
          type: array
        rows:
          nullable: true
      type: object
    Refusal:
      properties:
        action:
          $ref: '#/components/schemas/diagnostic.Action'
        code:
          type: string
        error:
          type: string
        fix:
          type: string
        problems:
          items:
            $ref: '#/components/schemas/diagnostic.Diagnostic'
          nullable: true
          type: array
      type: object
    ReleaseRequest:
      properties:
        files:
          additionalProperties:
            format: byte
            type: string
          nullable: true
          type: object
        table:
          type: string
      type: object
    Released:
      properties:
        has_loader:
          type: boolean
        script:
          type: string
        table:
          type: string
        tables:
          items:
            type: string
          nullable: true
          type: array
      type: object
    RenameRequest:
      properties:
        from:
          type: string
        to:
          type: string
      type: object
    Renamed:
      properties:
        from:
          type: string
        outdated:
          items:
            type: string
          nullable: true
          type: array
        snapshot_id:
          type: integer
        to:
          type: string
      type: object
    ReplayRequest:
      properties:
        failed:
          type: boolean
        files:
          additionalProperties:
            format: byte
            type: string
          nullable: true
          type: object
        force:
          type: boolean
        full_refresh:
          type: boolean
        id:
          type: string
        script:
          type: string
        since:
          format: date-time
          type: string
      type: object
    Resealed:
      properties:
        changing:
          type: integer
        resealed:
          type: integer
      type: object
    RestoreRequest:
      properties:
        before:
          type: string
        table:
          type: string
      type: object
    Restored:
      properties:
        before:
          type: string
        cascade:
          $ref: '#/components/schemas/Accepted'
        note:
          type: string
        rows:
          $ref: '#/components/schemas/jobs.Rows'
        snapshot_id:
          type: integer
        table:
          type: string
      type: object
    RetryRequest:
      properties:
        id:
          type: string
      type: object
    RunRequest:
      properties:
        allow_orphans:
          type: boolean
        args:
          items:
            $ref: '#/components/schemas/Argument'
          nullable: true
          type: array
        dry_run:
          type: boolean
        files:
          additionalProperties:
            format: byte
            type: string
          nullable: true
          type: object
        folder:
          type: string
        force:
          type: boolean
        from:
          type: string
        full_refresh:
          type: boolean
        id:
          type: string
        partition:
          type: string
        to:
          items:
            type: string
          nullable: true
          type: array
        uploads:
          items:
            $ref: '#/components/schemas/Argument'
          nullable: true
          type: array
      type: object
    Runs:
      properties:
        runs:
          items:
            $ref: '#/components/schemas/jobs.Run'
          nullable: true
          type: array
      type: object
    Saved:
      properties:
        problems:
          items:
            $ref: '#/components/schemas/diagnostic.Diagnostic'
          nullable: true
          type: array
        script:
          type: string
        version:
          type: string
      type: object
    SkipRequest:
      properties:
        script:
          type: string
      type: object
    Skipped:
      properties:
        requests:
          type: integer
        script:
          type: string
      type: object
    SourceTable:
      properties:
        action:
          $ref: '#/components/schemas/diagnostic.Action'
        name:
          type: string
        reason:
          type: string
        state:
          type: string
        table:
          type: string
      type: object
    Status:
      properties:
        assets:
          items:
            $ref: '#/components/schemas/AssetStatus'
          nullable: true
          type: array
        ok:
          type: boolean
      type: object
    StatusRequest:
      properties:
        files:
          additionalProperties:
            format: byte
            type: string
          nullable: true
          type: object
        folder:
          type: string
      type: object
    TableCheck:
      properties:
        action:
          $ref: '#/components/schemas/diagnostic.Action'
        asset:
          type: string
        fix:
          type: string
        missing:
          type: integer
        missing_rows:
          items:
            nullable: true
          nullable: true
          type: array
        partition:
          type: string
        reason:
          type: string
        result:
          type: string
        rows:
          type: integer
        script:
          type: string
        unexpected:
          type: integer
        unexpected_rows:
          items:
            nullable: true
          nullable: true
          type: array
      type: object
    Token:
      properties:
        created_at:
          format: date-time
          type: string
        expires_at:
          format: date-time
          type: string
        name:
          type: string
        scopes:
          items:
            type: string
          nullable: true
          type: array
      type: object
    Tokens:
      properties:
        tokens:
          items:
            $ref: '#/components/schemas/Token'
          nullable: true
          type: array
      type: object
    Trigger:
      properties:
        actions:
          items:
            $ref: '#/components/schemas/diagnostic.Action'
          nullable: true
          type: array
        held_by:
          type: string
        kind:
          type: string
        lag:
          allOf:
            - type: integer
          nullable: true
        lag_bytes:
          allOf:
            - type: integer
          nullable: true
        last_error:
          type: string
        last_error_at:
          allOf:
            - format: date-time
              type: string
          nullable: true
        path:
          type: string
        position:
          type: string
        reason:
          type: string
        retained_bytes:
          allOf:
            - type: integer
          nullable: true
        script:
          type: string
        slot:
          type: string
        state:
          type: string
        tables:
          items:
            $ref: '#/components/schemas/SourceTable'
          nullable: true
          type: array
        waiting:
          type: integer
        warnings:
          items:
            type: string
          nullable: true
          type: array
      type: object
    TriggerActionRequest:
      properties:
        action:
          type: string
        id:
          type: string
        table:
          type: string
        trigger:
          type: string
      type: object
    Triggers:
      properties:
        triggers:
          items:
            $ref: '#/components/schemas/Trigger'
          nullable: true
          type: array
      type: object
    Variable:
      properties:
        secret:
          type: boolean
        value:
          type: string
      type: object
    VariableSet:
      properties:
        path:
          type: string
        secret:
          type: boolean
      type: object
    Verification:
      properties:
        ok:
          type: boolean
        tables:
          items:
            $ref: '#/components/schemas/TableCheck'
          nullable: true
          type: array
      type: object
    VerificationRequest:
      properties:
        files:
          additionalProperties:
            format: byte
            type: string
          nullable: true
          type: object
        folder:
          type: string
      type: object
    Verified:
      properties:
        bytes:
          type: integer
        damaged:
          items:
            $ref: '#/components/schemas/DamagedFile'
          nullable: true
          type: array
        files:
          type: integer
        lake:
          type: string
        problems:
          items:
            type: string
          nullable: true
          type: array
        unchecked:
          type: integer
      type: object
    assets.Column:
      properties:
        asset:
          type: string
        name:
          type: string
      type: object
    assets.Metric:
      properties:
        expression:
          type: string
        line:
          type: integer
        name:
          type: string
        where:
          type: string
      type: object
    assets.Retry:
      properties:
        backoff:
          type: number
        backoff_text:
          type: string
        count:
          type: integer
        delay:
          type: integer
        delay_text:
          type: string
        max:
          type: integer
        max_text:
          type: string
      type: object
    catalog.Column:
      properties:
        name:
          type: string
        type:
          type: string
      type: object
    catalog.Snapshot:
      properties:
        changes:
          items:
            type: string
          nullable: true
          type: array
        message:
          type: string
        partition:
          type: string
        rows:
          allOf:
            - $ref: '#/components/schemas/jobs.Rows'
          nullable: true
        run:
          type: string
        snapshot_id:
          type: integer
        time:
          format: date-time
          type: string
      type: object
    diagnostic.Action:
      properties:
        flags:
          type: string
        kind:
          type: string
        target:
          type: string
      type: object
    diagnostic.Diagnostic:
      properties:
        action:
          $ref: '#/components/schemas/diagnostic.Action'
        code:
          type: string
        field:
          type: string
        file:
          type: string
        fix:
          type: string
        line:
          type: integer
        message:
          type: string
        permanent:
          type: boolean
        script:
          type: string
        severity:
          type: string
      type: object
    graphview.Badge:
      properties:
        kind:
          type: string
        text:
          type: string
      type: object
    graphview.Map:
      properties:
        deployment:
          type: string
        elsewhere:
          additionalProperties:
            type: string
          nullable: true
          type: object
        folder:
          type: string
        problems:
          items:
            $ref: '#/components/schemas/diagnostic.Diagnostic'
          nullable: true
          type: array
        scripts:
          items:
            $ref: '#/components/schemas/graphview.MapScript'
          nullable: true
          type: array
      type: object
    graphview.MapInput:
      properties:
        asset:
          type: string
        sources:
          items:
            type: string
          nullable: true
          type: array
        triggers:
          type: boolean
      type: object
    graphview.MapScript:
      properties:
        badges:
          items:
            $ref: '#/components/schemas/graphview.Badge'
          nullable: true
          type: array
        file:
          type: string
        inputs:
          items:
            $ref: '#/components/schemas/graphview.MapInput'
          nullable: true
          type: array
        language:
          type: string
        libraries:
          items:
            type: string
          nullable: true
          type: array
        library:
          type: boolean
        params:
          items:
            $ref: '#/components/schemas/infer.Param'
          nullable: true
          type: array
        partitioned:
          type: string
        path:
          type: string
        starters:
          items:
            $ref: '#/components/schemas/graphview.MapTrigger'
          nullable: true
          type: array
        summary:
          type: string
        writes:
          items:
            type: string
          nullable: true
          type: array
      type: object
    graphview.MapTrigger:
      properties:
        detail:
          type: string
        disabled:
          type: boolean
        kind:
          type: string
        path:
          type: string
      type: object
    infer.Param:
      properties:
        name:
          type: string
        object:
          type: boolean
        type:
          type: string
      type: object
    jobs.Batch:
      properties:
        bytes:
          type: integer
        copies:
          items:
            type: string
          nullable: true
          type: array
        first_name:
          type: string
        from:
          type: integer
        kind:
          type: string
        only:
          type: boolean
        parts:
          items:
            type: string
          nullable: true
          type: array
        range:
          type: string
        records:
          type: integer
        shape:
          type: string
        stuck:
          type: boolean
        trigger:
          type: string
        uploads:
          items:
            type: string
          nullable: true
          type: array
        whole:
          type: boolean
      type: object
    jobs.Failure:
      properties:
        action:
          $ref: '#/components/schemas/diagnostic.Action'
        code:
          type: string
        field:
          type: string
        file:
          type: string
        fix:
          type: string
        line:
          type: integer
        log_tail:
          items:
            type: string
          nullable: true
          type: array
        message:
          type: string
        permanent:
          type: boolean
        record:
          type: string
        script:
          type: string
        severity:
          type: string
        stack:
          type: string
      type: object
    jobs.Overrides:
      properties:
        delay:
          type: integer
        retry:
          allOf:
            - $ref: '#/components/schemas/assets.Retry'
          nullable: true
        tag:
          type: string
      type: object
    jobs.Page:
      properties:
        args:
          additionalProperties:
            nullable: true
          nullable: true
          type: object
        call:
          allOf:
            - $ref: '#/components/schemas/jobs.Batch'
          nullable: true
        partition:
          type: string
        version:
          $ref: '#/components/schemas/jobs.Version'
        with:
          items:
            $ref: '#/components/schemas/jobs.Version'
          nullable: true
          type: array
      type: object
    jobs.Partition:
      properties:
        explicit:
          type: boolean
        from:
          format: date-time
          type: string
        key:
          type: string
        to:
          format: date-time
          type: string
        unzoned:
          type: boolean
      type: object
    jobs.Refresh:
      properties:
        generation:
          type: integer
        keep:
          type: string
        pages:
          items:
            $ref: '#/components/schemas/jobs.Page'
          nullable: true
          type: array
        restarted:
          type: boolean
      type: object
    jobs.Rows:
      properties:
        already_quarantined:
          type: integer
        deleted:
          type: integer
        inserted:
          type: integer
        quarantined:
          type: integer
        updated:
          type: integer
      type: object
    jobs.Run:
      properties:
        args:
          additionalProperties:
            nullable: true
          nullable: true
          type: object
        attempts:
          type: integer
        call:
          allOf:
            - $ref: '#/components/schemas/jobs.Batch'
          nullable: true
        cascade:
          type: integer
        deployment:
          type: string
        failure:
          allOf:
            - $ref: '#/components/schemas/jobs.Failure'
          nullable: true
        finished_at:
          format: date-time
          type: string
        force:
          type: boolean
        full_refresh:
          type: boolean
        hash:
          type: string
        holds:
          type: boolean
        id:
          type: string
        new_table:
          type: boolean
        no_skip:
          type: boolean
        note:
          type: string
        overrides:
          $ref: '#/components/schemas/jobs.Overrides'
        parent:
          type: string
        partition:
          type: string
        position:
          type: integer
        produced:
          items:
            type: string
          nullable: true
          type: array
        queued_at:
          format: date-time
          type: string
        reason:
          type: string
        refresh:
          allOf:
            - $ref: '#/components/schemas/jobs.Refresh'
          nullable: true
        requests:
          items:
            type: string
          nullable: true
          type: array
        result:
          nullable: true
        rows:
          $ref: '#/components/schemas/jobs.Rows'
        schedule:
          type: string
        scheduled_for:
          format: date-time
          type: string
        script:
          type: string
        slices:
          items:
            $ref: '#/components/schemas/jobs.Partition'
          nullable: true
          type: array
        started_at:
          format: date-time
          type: string
        status:
          type: string
        tag:
          type: string
        trigger:
          allOf:
            - $ref: '#/components/schemas/jobs.Trigger'
          nullable: true
        unloaded:
          type: boolean
        version:
          allOf:
            - $ref: '#/components/schemas/jobs.Version'
          nullable: true
        with:
          items:
            $ref: '#/components/schemas/jobs.Version'
          nullable: true
          type: array
        worker:
          type: string
      type: object
    jobs.Trigger:
      properties:
        asset:
          type: string
        producer:
          type: string
        run:
          type: string
      type: object
    jobs.Version:
      properties:
        asset:
          type: string
        at:
          format: date-time
          type: string
        batch:
          allOf:
            - $ref: '#/components/schemas/jobs.Batch'
          nullable: true
        content:
          type: string
        copy:
          type: string
        manual:
          type: boolean
        outside:
          type: boolean
        stamp:
          type: string
      type: object
    leader.Fleet:
      properties:
        tags:
          items:
            $ref: '#/components/schemas/leader.Tag'
          nullable: true
          type: array
        workers:
          items:
            $ref: '#/components/schemas/leader.Worker'
          nullable: true
          type: array
      type: object
    leader.Tag:
      properties:
        oldest_queued:
          format: date-time
          type: string
        queued:
          type: integer
        retrying:
          type: integer
        running:
          type: integer
        slots:
          type: integer
        tag:
          type: string
        workers:
          type: integer
      type: object
    leader.Worker:
      properties:
        name:
          type: string
        reason:
          type: string
        running:
          type: integer
        seen_at:
          format: date-time
          type: string
        slots:
          type: integer
        state:
          type: string
        tags:
          items:
            type: string
          nullable: true
          type: array
      type: object
  securitySchemes:
    token:
      scheme: bearer
      type: http
