script_path: f/orders/raw
postgres_resource_path: f/orders/db
publication_name: shop_lake
replication_slot_name: shop_lake
tables: [public.*]
exclude_columns: [orders.address]
