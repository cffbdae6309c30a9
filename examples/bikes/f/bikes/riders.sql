-- pipeline
-- on s3:///riders.csv
-- materialize ducklake://main/riders key=id history track=plan deletes=close
-- data_test unique id
-- data_test accepted_values plan = casual, member
SELECT id, plan, last_seen FROM read_csv('s3:///riders.csv')
