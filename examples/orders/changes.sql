UPDATE orders SET status = 'paid' WHERE id = 3;
DELETE FROM orders WHERE id = 2;
UPDATE customers SET plan = 'plus' WHERE id = 1;
INSERT INTO orders VALUES (4, 1, 'paid', 50.00, '1 Mill Lane');
