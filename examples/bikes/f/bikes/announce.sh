# shellcheck shell=bash
# pipeline
# on s3:///reports/leaderboard.csv
echo "A new leaderboard is ready."
