"""Turns JSON arguments into a call of main, and what main returns into JSON."""

from __future__ import annotations

import base64
import datetime
import inspect
import json
import math
import types
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))


# Millrace passes these on some runs only.
_OPTIONAL_ARGUMENTS = ("trigger", "partition")


class ArgumentError(ValueError):
    """An argument cannot be converted to the type that main declares."""


def advice_on_missing(main: Callable[..., object], given: Mapping[str, object]) -> str:
    """Name the arguments that were None only because nobody gave them, and say how to."""
    try:
        parameters = inspect.signature(main).parameters
    except (TypeError, ValueError):
        return ""
    names = [
        name
        for name, parameter in parameters.items()
        if name not in given
        and name not in _OPTIONAL_ARGUMENTS
        and parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    if not names:
        return ""
    flags = " ".join(f"--arg <script>:{name}=<value>" for name in names)
    were, them = ("was", "it") if len(names) == 1 else ("were", "them")
    return (
        f"{', '.join(names)} {were} not given, so main got None; "
        f"if that is the cause, pass {them} with {flags} or in a schedule's args"
    )


def call(main: Callable[..., object], given: Mapping[str, object]) -> object:
    """Call main with the arguments that it names, and run what it returns to the end."""
    scope = getattr(inspect.unwrap(main), "__globals__", {})
    left = dict(given)
    positional: list[object] = []
    keywords: dict[str, object] = {}
    for name, parameter in inspect.signature(main).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            keywords.update(left)
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(_argument(parameter, left.pop(name, None), scope))
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            keywords[name] = _argument(parameter, left.pop(name, None), scope)

    result = main(*positional, **keywords)
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        import asyncio  # It is slow to import, and most scripts never need it.

        return asyncio.run(_finish(result))
    return list(result) if inspect.isgenerator(result) else result


async def _finish(pending: Awaitable[object] | AsyncIterator[object]) -> object:
    if isinstance(pending, AsyncIterator):
        return [item async for item in pending]
    return await pending


def _argument(parameter: inspect.Parameter, value: object, scope: dict[str, Any]) -> object:
    if value is None:
        return None if parameter.default is parameter.empty else parameter.default
    if not isinstance(value, str):
        return value
    hint = _sole_type(parameter.annotation, scope)
    try:
        if hint is bytes:
            return base64.b64decode("".join(value.split()), validate=True)
        if hint is datetime.datetime or hint is datetime.date:
            # Python reads a final Z only from 3.11.
            moment = datetime.datetime.fromisoformat(value.replace("Z", "+00:00"))
            return moment if hint is datetime.datetime else moment.date()
    except ValueError:
        expected = "base64" if hint is bytes else "an ISO 8601 date or time"
        raise ArgumentError(f"the argument {parameter.name} is not {expected}") from None
    return value


def _evaluated(annotation: object, scope: dict[str, Any]) -> object:
    """Return a hint without its quotes."""
    try:
        return eval(annotation, scope) if isinstance(annotation, str) else annotation
    except Exception:
        # It may name a type that is imported only for type checkers.
        return None


def _sole_type(annotation: object, scope: dict[str, Any]) -> object:
    """Return the type in a hint, which may be quoted or optional."""
    annotation = _evaluated(annotation, scope)
    if typing.get_origin(annotation) in _UNIONS:
        options = [option for option in typing.get_args(annotation) if option is not type(None)]
        return options[0] if len(options) == 1 else None
    return annotation


def encode(result: object) -> str:
    """Return strict JSON for any value."""
    try:
        return json.dumps(result, default=_json_default, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError):
        return json.dumps(_plain(result), separators=(",", ":"))


def _json_default(value: Any) -> object:
    if isinstance(value, (bytes, bytearray, memoryview)):
        return base64.b64encode(value).decode()
    library, name = type(value).__module__.partition(".")[0], type(value).__name__
    if (library, name) == ("pandas", "DataFrame"):
        return value.to_numpy(dtype=object).tolist()
    if (library, name) == ("polars", "DataFrame"):
        return value.rows()
    if library == "numpy" and hasattr(value, "tolist") and name != "longdouble":
        return value.tolist()
    return str(value)


def _plain(value: object) -> object:
    """Replace what json refuses: numbers that are not finite, and keys that are not scalars."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {
            key if key is None or isinstance(key, (str, int)) else str(key): _plain(item)
            for key, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return _plain(_json_default(value))
