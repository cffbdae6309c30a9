-- pipeline
-- on s3:///shop/customers.jsonl
-- materialize ducklake://main/customers key=id

SELECT id, country
FROM read_json('s3:///shop/customers.jsonl')
