-- pipeline
-- on kafka
-- materialize ducklake://main/messages append

-- Every message is kept as it came, so one that is malformed cannot hold up the stream.
SELECT "partition", "offset", payload_bytes,
    body ->> 'visitor' AS visitor,
    body ->> 'page' AS page,
    TRY_CAST(body ->> 'at' AS TIMESTAMPTZ) AS viewed_at
FROM (SELECT *, TRY_CAST(payload AS JSON) AS body FROM trigger_events)
