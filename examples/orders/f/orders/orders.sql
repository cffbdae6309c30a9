-- pipeline
-- on postgres
-- materialize ducklake://main/orders key=id
SELECT * EXCLUDE (address) FROM trigger_events
