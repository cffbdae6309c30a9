-- pipeline
-- materialize ducklake://main/rejects
SELECT "partition", "offset", payload_bytes
FROM ducklake.main.messages
WHERE page IS NULL OR viewed_at IS NULL
