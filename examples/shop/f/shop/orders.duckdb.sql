-- pipeline
-- on s3:///shop/orders.jsonl
-- materialize ducklake://main/orders append

SELECT id, customer_id, day, (cents / 100)::DECIMAL(9, 2) AS amount
FROM read_json('s3:///shop/orders.jsonl')
