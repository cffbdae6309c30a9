-- pipeline
-- trigger all
-- materialize ducklake://main/best_sellers

-- An order and its lines come in one commit, so no run sees one without the other.
SELECT product, sum(quantity) AS sold
FROM ducklake.main.raw.order_lines AS l JOIN ducklake.main.raw.orders AS o ON o.id = l.order_id
WHERE status = 'paid'
GROUP BY product
