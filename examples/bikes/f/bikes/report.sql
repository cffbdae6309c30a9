-- pipeline
COPY (FROM ducklake.main.leaderboard ORDER BY cents DESC, station) TO 's3:///reports/leaderboard.csv'
