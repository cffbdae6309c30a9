-- pipeline
-- materialize ducklake://main/orders key=id

-- Made-up orders. For your own, select from read_csv('s3:///orders.csv').
SELECT
    n AS id,
    DATE '2026-01-01' + (n % 7)::INTEGER AS day,
    ['kettle', 'teapot', 'mug'][1 + n % 3] AS product,
    (5 + n % 20)::DECIMAL(9, 2) AS amount
FROM range(1, 101) AS numbers(n)
