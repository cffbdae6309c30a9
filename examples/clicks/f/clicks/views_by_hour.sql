-- pipeline
-- materialize ducklake://main/views_by_hour
SELECT date_trunc('hour', viewed_at) AS hour, page, count(*) AS views, count(DISTINCT visitor) AS visitors
FROM ducklake.main.messages
WHERE page IS NOT NULL AND viewed_at IS NOT NULL
GROUP BY ALL
