-- pipeline
-- on data_upload
-- materialize ducklake://main/repairs append on_schema_change=add
-- $file (s3object)
SELECT * FROM read_csv($file)
