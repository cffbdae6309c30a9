-- pipeline
-- on ducklake://main/orders
-- materialize ducklake://main/daily_sales

SELECT day, count(*) AS orders, sum(amount) AS revenue
FROM ducklake.main.orders
GROUP BY day
ORDER BY day
