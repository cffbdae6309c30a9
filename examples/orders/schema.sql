CREATE TABLE customers (id int PRIMARY KEY, name text NOT NULL, plan text NOT NULL);
CREATE TABLE orders (
    id int PRIMARY KEY,
    customer_id int NOT NULL REFERENCES customers,
    status text NOT NULL,
    amount numeric(10, 2) NOT NULL,
    address text,
    placed_at timestamp NOT NULL DEFAULT (now() AT TIME ZONE 'UTC')
);
CREATE TABLE order_lines (order_id int REFERENCES orders ON DELETE CASCADE, product text, quantity int NOT NULL, PRIMARY KEY (order_id, product));

INSERT INTO customers VALUES (1, 'Corner Bakery', 'basic'), (2, 'Harbour Cafe', 'plus');
INSERT INTO orders VALUES (1, 1, 'paid', 20.00, '1 Mill Lane'), (2, 2, 'paid', 35.50, '9 Quay Road'), (3, 1, 'placed', 12.25, '1 Mill Lane');
INSERT INTO order_lines VALUES (1, 'flour', 2), (2, 'flour', 1), (2, 'coffee', 3), (3, 'yeast', 5);
