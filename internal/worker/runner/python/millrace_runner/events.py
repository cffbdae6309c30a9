"""Fetches the calls of a run that takes a trigger's records one at a time."""

from __future__ import annotations

import base64
import json
import os
from collections import UserDict
from collections.abc import Iterator
from typing import Any, TypedDict


class Call(TypedDict, total=False):
    """The arguments of main, and those of the preprocessor if it comes first."""

    args: dict[str, object]
    event: dict[str, object]


def calls() -> Iterator[Call]:
    """Yield each call. Asking for the next tells the worker that the last has returned."""
    import http.client  # Most runs never need it.

    connection = http.client.HTTPConnection(os.environ["BASE_INTERNAL_URL"].partition("//")[2])
    headers = {"Authorization": "Bearer " + os.environ["WM_TOKEN"]}
    while True:
        connection.request("POST", "/millrace/next_call", headers=headers)
        response = connection.getresponse()
        body = response.read()
        if response.status != http.client.OK:
            raise RuntimeError(body.decode().strip())
        call: Call | None = json.loads(body)
        if call is None:
            return
        yield call


class DamagedRow(UserDict[str, Any]):
    """Raises where a column is read that could not be decoded.

    It is no dict, since libraries in C would read one without calling its methods.
    """

    def __getitem__(self, column: str) -> Any:
        value = super().__getitem__(column)
        if isinstance(value, ValueError):
            raise value
        return value


def restore_rows(args: dict[str, Any]) -> None:
    """Give each row of trigger_events what JSON cannot carry: its bytes, and its fault."""
    rows = args.get("trigger_events") or []
    for index, row in enumerate(rows):
        if row["payload_bytes"] is not None:
            row["payload_bytes"] = base64.b64decode(row["payload_bytes"])
        elif row["payload"] is not None:
            row["payload_bytes"] = row["payload"].encode()
        if "fault" in row:
            row["value"] = ValueError(row.pop("fault"))
            if row["payload"] is None:
                row["payload"] = row["value"]
            rows[index] = DamagedRow(row)
