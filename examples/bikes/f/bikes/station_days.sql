-- pipeline
-- partitioned daily start=2026-03-30
-- materialize ducklake://main/station_days
-- data_test unique day,station
SELECT started_at::DATE AS day, station, count(*) AS rides,
       coalesce(sum(fare_cents(minutes)) FILTER (WHERE NOT refunded), 0)::BIGINT AS cents
FROM ducklake.main.rides
WHERE wm_partition(started_at) = {partition}
GROUP BY ALL
