-- pipeline
-- on ducklake://main/raw.orders
-- on ducklake://main/customers
-- trigger all
-- materialize ducklake://main/revenue
WITH plans AS (
    -- A customer's first version dates from the copy, and stands for the time before it too.
    SELECT id, plan, if(valid_from = min(valid_from) OVER (PARTITION BY id), '-infinity', valid_from) AS since
    FROM ducklake.main.customers
)
SELECT plan, count(*) AS orders, sum(amount) AS amount
FROM ducklake.main.raw.orders AS o ASOF JOIN plans AS p ON o.customer_id = p.id AND o.placed_at >= p.since
WHERE status = 'paid'
GROUP BY plan
