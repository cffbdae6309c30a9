"""A chain of Dagster assets, each of which lands a file. Arguments: mode, steps, seed, folder."""

import sys
from pathlib import Path
from typing import Any

import dagster


def step(number: int) -> Any:
    def land(context: dagster.AssetExecutionContext) -> None:
        folder = Path(context.run.tags["folder"])
        if number == 0:
            value = int(context.run.tags["seed"])
        else:
            value = int((folder / str(number - 1)).read_text()) + 1
        (folder / str(number)).write_text(str(value))

    return dagster.asset(name=f"s{number}", deps=[f"s{number - 1}"] if number else [])(land)


def chain(steps: int) -> Any:
    job = dagster.define_asset_job("chain")
    assets = [step(number) for number in range(steps)]
    return dagster.Definitions(assets=assets, jobs=[job]).resolve_job_def("chain")


def main(mode: str, steps: str, seed: str, folder: str) -> None:
    tags, quiet = {"seed": seed, "folder": folder}, {"console": {"config": {"log_level": "ERROR"}}}
    if mode == "one-process":
        # This keeps no record of the run, which is Dagster's quickest way.
        result = chain(int(steps)).execute_in_process({"loggers": quiet}, tags=tags)
    else:
        job = dagster.build_reconstructable_job(
            "dagster_chain", "chain", (int(steps),), None, str(Path(__file__).parent)
        )
        instance = dagster.DagsterInstance.get()
        result = dagster.execute_job(job, instance, run_config={"loggers": quiet}, tags=tags)
    sys.exit(not result.success)


if __name__ == "__main__":
    main(*sys.argv[1:])
