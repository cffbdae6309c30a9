-- pipeline
-- trigger all
-- debounce 5m
-- timeout 10m
-- materialize ducklake://main/leaderboard
SELECT s.name AS station, sum(d.rides)::BIGINT AS rides, sum(d.cents)::BIGINT AS cents
FROM ducklake.main.station_days d JOIN ducklake.main.stations s ON s.id = d.station
GROUP BY s.name
