"""A chain of Prefect tasks, each of which lands a file. Arguments: steps, seed, folder."""

import sys
from pathlib import Path

import prefect


@prefect.task
def land(number: int, seed: int, folder: Path) -> None:
    value = int((folder / str(number - 1)).read_text()) + 1 if number else seed
    (folder / str(number)).write_text(str(value))


@prefect.flow
def chain(steps: int, seed: int, folder: Path) -> None:
    for number in range(steps):
        land(number, seed, folder)


if __name__ == "__main__":
    chain(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
