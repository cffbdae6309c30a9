-- pipeline
-- materialize ducklake://main/daily_sales refresh=incremental

-- From 50,000 orders on, this is incremental without the option. The example has four.
SELECT placed_at::DATE AS day, count(*) AS orders, sum(amount) AS amount
FROM ducklake.main.raw.orders
WHERE status = 'paid'
GROUP BY day
