-- pipeline
-- on postgres
-- materialize ducklake://main/order_changes append
SELECT _op, _lsn, _ordinal, _committed_at, id, status FROM trigger_events
