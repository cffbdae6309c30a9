UPDATE orders SET status = 'paid' WHERE id = 3;
DELETE FROM orders WHERE id = 2;
UPDATE customers SET plan = 'plus' WHERE id = 1;
BEGIN; INSERT INTO orders VALUES (4, 1, 'paid', 50.00, '1 Mill Lane'); INSERT INTO order_lines VALUES (4, 'flour', 5); COMMIT;
CREATE TABLE refunds (order_id int PRIMARY KEY, amount numeric(10, 2)); INSERT INTO refunds VALUES (1, 5.00);
