-- pipeline
-- on schedule
-- materialize ducklake://main/stations
-- data_test unique id
-- data_test min_rows 3
-- freshness 2d
SELECT id, name, docks FROM read_csv('s3://exports/stations.csv')
