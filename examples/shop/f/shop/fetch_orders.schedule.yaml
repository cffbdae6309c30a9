script_path: f/shop/fetch_orders
is_flow: false
schedule: "0 */15 * * * *"
timezone: UTC
enabled: true
