"""Makes the release's Secret, or adds the keys that it lacks. It never changes a value."""

import base64
import json
import os
import secrets
import ssl
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

ACCOUNT = Path(os.environ["ACCOUNT_DIR"])
METADATA = json.loads(os.environ["SECRET_METADATA"])


def call(method: str, name: str = "", body: object = None) -> dict[str, Any]:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    address = f"{f'[{host}]' if ':' in host else host}:{os.environ['KUBERNETES_SERVICE_PORT']}"
    request = urllib.request.Request(
        f"https://{address}/api/v1/namespaces/{METADATA['namespace']}/secrets/{name}",
        method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={
            "Authorization": "Bearer " + (ACCOUNT / "token").read_text().strip(),
            "Content-Type": "application/merge-patch+json"
            if method == "PATCH"
            else "application/json",
        },
    )
    https = urllib.request.HTTPSHandler(
        context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(
            request, timeout=30
        ) as response:
            answer: dict[str, Any] = json.load(response)
            return answer
    except urllib.error.HTTPError as error:
        if method == "GET" and error.code == 404:
            return {}
        sys.exit(
            f"Kubernetes refused to {method} the Secret {METADATA['name']}: {error.read().decode()}"
        )


def main() -> None:
    fresh = {
        key: secrets.token_hex(20)
        for key in ("token", "nats-password", "postgres-password", "minio-password")
    }
    fresh["secret-keys"] = base64.b64encode(secrets.token_bytes(32)).decode()
    stored = call("GET", METADATA["name"])
    if not stored:
        call("POST", body={"metadata": METADATA, "stringData": fresh})
        print("Made the Secret", METADATA["name"])
        return
    # The first release rendered the Secret, and the tools that applied it prune by these marks.
    tracking = dict.fromkeys(
        ["argocd.argoproj.io/tracking-id", "kubectl.kubernetes.io/last-applied-configuration"]
    )
    metadata = {
        "annotations": METADATA["annotations"] | tracking,
        "labels": {"applyset.kubernetes.io/part-of": None},
        # With this, a key that someone adds meanwhile is not overwritten.
        "resourceVersion": stored["metadata"]["resourceVersion"],
    }
    missing = {key: value for key, value in fresh.items() if not stored.get("data", {}).get(key)}
    call("PATCH", METADATA["name"], {"metadata": metadata, "stringData": missing})
    print("Kept the Secret", METADATA["name"])


main()
