"""Describes an exception in terms of the author's own files."""

from __future__ import annotations

import itertools
import os
import traceback
from typing import TypedDict

from .calling import ArgumentError

_OWN_FRAMES = (os.path.dirname(__file__) + os.sep, "<frozen importlib")


class Failure(TypedDict, total=False):
    """The fields of the worker's jobs.Failure that a script's process can know."""

    message: str
    file: str
    line: int
    fix: str
    stack: str
    permanent: bool


def describe(error: BaseException, root: str) -> Failure:
    """Return the cause, the deepest line under the root, and the traceback."""
    prefix = root + os.sep
    trace = traceback.TracebackException.from_exception(error)
    _drop_own_frames(trace)
    trace.stack[:] = itertools.dropwhile(lambda f: not f.filename.startswith(prefix), trace.stack)
    locations = [(f.filename, f.lineno) for f in trace.stack if f.filename.startswith(prefix)]

    name, text = type(error).__name__, str(trace)
    failure = Failure(message=f"{name}: {text}" if text else name)
    if isinstance(error, SyntaxError) and error.filename and error.filename.startswith(prefix):
        locations.append((error.filename, error.lineno))
        failure.update({"message": f"{name}: {error.msg}", "permanent": True})
    elif isinstance(error, SystemExit):
        failure["message"] = f"the script called sys.exit({error.code!r}) before main returned"
        failure["fix"] = "return from main to succeed, or raise an exception to fail"
    elif isinstance(error, ModuleNotFoundError):
        failure["fix"] = "correct the name, or list its package under `# extra_requirements:`"
    elif isinstance(error, ArgumentError):
        return Failure(message=text, permanent=True)

    failure["message"] = failure["message"].replace(prefix, "")
    if locations:
        file, line = locations[-1]
        failure["file"], failure["line"] = file.removeprefix(prefix), line or 0
        failure["stack"] = "".join(trace.format()).replace(prefix, "").rstrip()
    return failure


def _drop_own_frames(trace: traceback.TracebackException) -> None:
    pending = [trace]
    while pending:
        current = pending.pop()
        current.stack[:] = [f for f in current.stack if not f.filename.startswith(_OWN_FRAMES)]
        grouped = getattr(current, "exceptions", None) or ()
        pending.extend(filter(None, (current.__cause__, current.__context__, *grouped)))
