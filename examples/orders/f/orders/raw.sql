-- pipeline
-- on postgres
-- materialize ducklake://main/raw.{table}
FROM trigger_events
