"""Runs one job in a fork, reports its outcome, and exits."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import json
import os
import select
import sys
import threading
from typing import Any, NoReturn, TypedDict

from . import calling, client, events, failure
from .forking import Pipes
from .workspace import Workspace

_BUFFERED_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class Job(TypedDict):
    """What the worker sends."""

    root: str
    file: str
    files: list[str]
    home: str
    args: dict[str, object] | None
    env: dict[str, str]
    fetches_calls: bool
    has_records: bool


def run(pipes: Pipes) -> NoReturn:
    """Wait for the job. A fork that is no longer needed gets an empty one."""
    if not select.select([pipes.job], [], [], 0)[0]:
        _warm_up()
    with open(pipes.job, "rb") as pipe:
        text = pipe.read()
    if not text:
        os._exit(0)
    job: Job = json.loads(text)
    pid = os.getpid()
    main = None
    try:
        script = _load(job)
        main = getattr(script, "main", None)
        report = _execute(script, main, job)
    except BaseException as error:
        if os.getpid() != pid:
            raise
        described = failure.describe(error, job["root"])
        by_hand = not job["fetches_calls"] and not isinstance(error, calling.ArgumentError)
        if callable(main) and by_hand:
            advice = calling.advice_on_missing(main, job["args"] or {})
            described["fix"] = "; ".join(filter(None, (described.get("fix"), advice)))
        report = json.dumps({"failure": described})
    # A process that the script forked may come this way too.
    if os.getpid() == pid:
        _finalize()
        with open(pipes.report, "wb") as pipe:
            pipe.write(report.encode() + b"\n")
    os._exit(0)


def _warm_up() -> None:
    """Copy, while idle, the parent's pages that a run writes to."""
    client.warm_up()
    calling.encode(calling.call(eval("lambda a=1: [a]"), json.loads('{"a": 1}')))


def _load(job: Job) -> object:
    os.chdir(job["home"])
    os.environ.update(job["env"])
    sys.argv = [job["file"]]
    workspace = Workspace(job["root"], job["files"])
    client.connect(workspace.sources.values())
    return workspace.load(job["file"])


def _execute(script: object, main: object, job: Job) -> str:
    if not callable(main):
        missing = failure.Failure(
            message="the script has no function named main", fix="add `def main():`", permanent=True
        )
        return json.dumps({"failure": missing})
    returned = None
    for call in events.calls() if job["fetches_calls"] else [events.Call(args=job["args"] or {})]:
        if job["has_records"]:
            events.restore_rows(call["args"])
        returned = calling.call(main, _arguments(script, call))
    result = calling.encode(returned)
    # As at any exit, this stops thread pools and waits for threads that are not daemons.
    threading._shutdown()  # type: ignore[attr-defined]
    return '{"result":' + result + "}"


def _arguments(script: Any, call: events.Call) -> dict[str, object]:
    if "event" not in call:
        return call["args"]
    processed = calling.call(script.preprocessor, call["event"])
    if processed is not None and not isinstance(processed, dict):
        kind = type(processed).__name__
        raise calling.ArgumentError(f"the preprocessor returned a {kind}, not a dict of arguments")
    return {**call["args"], **(processed or {})}


def _finalize() -> None:
    """Do what matters of an ordinary exit, whose teardown takes longer than most runs."""
    atexit._run_exitfuncs()
    # The parent's objects are frozen, so this sees only those of the run.
    unclosed = [item for item in gc.get_objects() if type(item) in _BUFFERED_FILES]
    for file in (*unclosed, sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            file.flush()
