-- pipeline
-- on ducklake://main/orders
-- on ducklake://main/customers
-- materialize ducklake://main/revenue

SELECT c.country, count(*) AS orders, sum(o.amount) AS revenue
FROM ducklake.main.orders AS o
JOIN ducklake.main.customers AS c ON c.id = o.customer_id
GROUP BY c.country
