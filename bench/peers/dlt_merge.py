"""Merges a file of JSON Lines into a DuckDB table with dlt and Arrow. Arguments: file, folder."""

import sys
from pathlib import Path

import dlt
import pyarrow.json


def main(file: str, folder: Path) -> None:
    pipeline = dlt.pipeline(
        "merge",
        pipelines_dir=str(folder),
        destination=dlt.destinations.duckdb(str(folder / "dlt.duckdb")),
        dataset_name="loaded",
    )
    rows = pyarrow.json.read_json(file)
    pipeline.run(rows, table_name="orders", write_disposition="merge", primary_key="id")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
