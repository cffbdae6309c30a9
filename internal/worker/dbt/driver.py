"""Runs dbt commands on the project in the working folder, and says what came of them."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from dbt.cli.main import dbtRunner

_FILE = re.compile(r"\(([^()\s]+\.(?:sql|ya?ml|py|csv|md))\)")
_LINE = re.compile(r"\bline (\d+)")
_BUILT = ("model", "seed", "snapshot")


def main(commands: list[list[str]], profile: dict[str, object]) -> dict[str, object]:
    """Return the project's relations and each node's status, or a failure."""
    profiles = Path("profiles").absolute()
    profiles.mkdir()
    # JSON is YAML.
    (profiles / "profiles.yml").write_text(json.dumps({"millrace": profile}))
    os.chdir("project")
    common = ["--profiles-dir", str(profiles), "--profile", "millrace", "--no-use-colors"]

    lists_packages = any(Path(name).exists() for name in ("packages.yml", "dependencies.yml"))
    first = [["deps"]] if lists_packages and not Path("dbt_packages").exists() else []
    results: list[Any] = []
    for arguments in [*first, *commands]:
        outcome = dbtRunner().invoke([*arguments, *common])
        if outcome.exception is not None:
            return {"failure": _describe(str(outcome.exception))}
        if arguments[0] == "parse":
            return {"graph": _graph(outcome.result)}
        if arguments[0] != "deps":
            results.extend(outcome.result or [])
        if not outcome.success:
            break

    report: dict[str, object] = {"statuses": {r.node.unique_id: str(r.status) for r in results}}
    failed = [r for r in results if str(r.status) in ("error", "fail")]
    if failed:
        more = f" (and {len(failed) - 1} more)" if len(failed) > 1 else ""
        report["failure"] = {
            "message": f"dbt: {failed[0].node.name} failed{more}: {failed[0].message}",
            "file": getattr(failed[0].node, "original_file_path", ""),
        }
    elif not outcome.success:
        report["failure"] = {"message": "dbt failed; its log says why"}
    return report


def _describe(message: str) -> dict[str, object]:
    file, line = _FILE.search(message), _LINE.search(message)
    return {
        "message": "dbt: " + message.strip(),
        "file": file[1] if file else "",
        "line": int(line[1]) if file and line else 0,
    }


def _graph(manifest: Any) -> dict[str, object]:
    nodes = list(manifest.nodes.values())
    used = {parent for node in nodes for parent in node.depends_on_nodes}
    return {
        "sources": [[s.schema, s.identifier] for key, s in manifest.sources.items() if key in used],
        "models": [
            [node.schema, node.alias]
            for node in nodes
            if node.resource_type in _BUILT and node.config.materialized != "ephemeral"
        ],
    }
