# pipeline
# on schedule
# partitioned daily start=2026-03-30 lookback=1
# retry 2 5s

import csv
import io

import wmill


def main(partition: str) -> dict[str, int]:
    export = wmill.load_s3_file("s3://exports/rides.csv").decode()
    header, *rows = csv.reader(io.StringIO(export))
    started = header.index("started_at")
    rides = [row for row in rows if row[started].startswith(partition)]
    if rides:
        day = io.StringIO()
        csv.writer(day).writerows([header, *rides])
        wmill.write_s3_file(f"s3:///rides/{partition}.csv", day.getvalue().encode())
    return {"rides": len(rides)}
