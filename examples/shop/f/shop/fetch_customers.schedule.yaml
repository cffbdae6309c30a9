script_path: f/shop/fetch_customers
is_flow: false
schedule: "0 */15 * * * *"
timezone: UTC
enabled: true
