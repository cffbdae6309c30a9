script_path: f/bikes/fetch_riders
is_flow: false
schedule: "0 30 23 * * *"
timezone: UTC
enabled: true
on_failure: script/f/bikes/checks/page
