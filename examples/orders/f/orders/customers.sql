-- pipeline
-- on postgres
-- materialize ducklake://main/customers key=id history
SELECT * FROM trigger_events
