resource_type: postgresql
value:
  host: localhost
  port: 5432
  dbname: shop
  user: postgres
  password: $var:f/orders/password
