# The chart replaces $job with the release's job label. Only the leader exports the workspace's state,
# so each rule drops the pod's labels, and a new leader raises the same alerts.
- alert: MillraceNoLeader
  expr: absent(millrace_dispatcher_leading{job="$job"} == 1)
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: No dispatcher leads, so no run starts.
    description: Read the dispatchers' logs. The usual cause is that NATS, Postgres or the storage cannot be reached.
- alert: MillraceTagHasNoWorker
  expr: max by (tag) (millrace_jobs{job="$job", state="queued"}) > 0 and max by (tag) (millrace_workers{job="$job"}) == 0
  for: 10m
  labels: {severity: critical}
  annotations:
    summary: Jobs of the tag {{ $labels.tag }} are queued, and no worker serves it.
    description: Add the tag to a worker group, or see why that group's pods are not ready.
- alert: MillraceQueueIsSlow
  expr: max by (tag) (millrace_oldest_queued_seconds{job="$job"}) > 900
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: A job of the tag {{ $labels.tag }} has waited {{ $value | humanizeDuration }}.
    description: Give the tag more workers or more slots.
- alert: MillraceScriptFailed
  expr: max by (script) (millrace_script_failed{job="$job"}) == 1
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.script }} has failed, and has not succeeded since."
    description: The command `millrace runs list --status failed` shows the run.
- alert: MillraceScriptBlocked
  expr: max by (script) (millrace_script_blocked{job="$job"}) == 1
  for: 15m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.script }} is blocked, and its input is piling up."
    description: Deploy a fix, or use `millrace runs retry` or `millrace runs skip` on the failed run.
- alert: MillraceScriptStale
  expr: max by (script) (millrace_script_stale{job="$job"}) == 1
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.script }} is older than its freshness allows."
    description: The command `millrace pipeline status` says what it waits on.
- alert: MillraceTriggerDown
  expr: max by (trigger) (millrace_trigger_up{job="$job"}) == 0
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: The trigger {{ $labels.trigger }} is not reading its source.
    description: The command `millrace triggers list` shows its error.
- alert: MillraceTriggerBehind
  expr: max by (trigger) (millrace_trigger_lag_records{job="$job"}) > 1000000
  for: 30m
  labels: {severity: warning}
  annotations:
    summary: The trigger {{ $labels.trigger }} is {{ $value | humanize }} records behind.
    description: Records are lost if the broker drops them before they are read. Look for a blocked or slow script.
- alert: MillraceSourceKeepsWAL
  expr: max by (trigger) (millrace_trigger_retained_bytes{job="$job"}) > 10 * 2^30
  for: 15m
  labels: {severity: critical}
  annotations:
    summary: The source database keeps {{ $value | humanize1024 }}B of WAL for {{ $labels.trigger }}.
    description: Its disk fills until the trigger catches up or its replication slot is dropped.
- alert: MillraceCommitsAreSlow
  expr: histogram_quantile(0.9, sum by (le) (rate(millrace_commit_duration_seconds_bucket{job="$job"}[15m]))) > 60
  for: 30m
  labels: {severity: warning}
  annotations:
    summary: One write in ten takes over {{ $value | humanizeDuration }}.
    description: Look at the load on the catalog and the storage, and for scripts that write one table at once.
- alert: MillraceTableHasManyFiles
  expr: sum by (lake, table) (max by (lake, table, kind) (millrace_lake_files{job="$job"})) > 10000
  for: 6h
  labels: {severity: warning}
  annotations:
    summary: The table {{ $labels.lake }}/{{ $labels.table }} has {{ $value | humanize }} files.
    description: Check that a worker serves upkeep's tag, or run `millrace ducklake maintain`.
