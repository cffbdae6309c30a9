-- pipeline
-- partitioned monthly
-- materialize ducklake://main/months
SELECT {partition} AS month, sum(rides)::BIGINT AS rides, sum(cents)::BIGINT AS cents
FROM ducklake.main.station_days
WHERE wm_partition(day) = {partition}
