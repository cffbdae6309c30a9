-- pipeline
-- on s3:///rides/{partition}.csv
-- partitioned daily start=2026-03-30
-- materialize ducklake://main/rides key=id order_by=updated_at
-- data_test not_null station
-- data_test relationships station -> ducklake://main/stations.id
-- data_test not_null rider severity=warn
-- data_test f/bikes/checks/plausible_rides
-- measure revenue_cents = sum(fare_cents(minutes)) where not refunded
-- measure rides = count(*)
-- dimension day = started_at::DATE
-- dimension station = station
SELECT id, rider, station, started_at, minutes, refunded, updated_at
FROM read_csv('s3:///rides/{partition}.csv', types = {rider: 'BIGINT'})
