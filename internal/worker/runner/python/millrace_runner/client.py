"""Takes the start-up costs of the wmill package out of each run."""

import contextlib
import functools
import importlib
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from typing import Any

# A script that names one of these may change it before its first call.
_SETTINGS = (b"BASE_INTERNAL_URL", b"WM_TOKEN", b"WM_WORKSPACE", b"WM_MOCKED_API_FILE")
_WARM_UP_SECONDS = 2
_WARM_UP_REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
# Python specializes a function after this many calls. Done in the parent, no fork repeats it.
_WARM_UP_CALLS = 8


def preload() -> None:
    """Import wmill, if it is installed, and all that its first request would."""
    # A fault here shows again, with its line, when the script imports the package.
    with contextlib.suppress(Exception):
        importlib.import_module("wmill")
        for _ in range(_WARM_UP_CALLS):
            warm_up()


def warm_up() -> None:
    """Make one request to a throwaway listener, and leave no socket open."""
    httpx = sys.modules.get("httpx")
    if httpx is None:
        return
    with contextlib.suppress(Exception), contextlib.ExitStack() as sockets:
        listener = sockets.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(_WARM_UP_SECONDS)

        # The body is read once the client has connected, so answering here needs no thread.
        def answer() -> Iterator[bytes]:
            sockets.enter_context(listener.accept()[0]).sendall(_WARM_UP_REPLY)
            yield b"{}"

        httpx.post(
            f"http://127.0.0.1:{listener.getsockname()[1]}/",
            params={"key": "a/b"},
            headers={"Content-Length": "2"},
            content=answer(),
            verify=_loopback_context(),
            timeout=_WARM_UP_SECONDS,
        ).json()


def connect(sources: Iterable[bytes]) -> None:
    """Make the client that wmill would make on first use, from this run's environment.

    Left alone, wmill parses every trusted certificate for its client and again for
    each upload, at some 45 ms a time, though the worker speaks plain HTTP on loopback.
    """
    module: Any = sys.modules.get("wmill.client")
    if module is None or not os.environ.get("BASE_INTERNAL_URL", "").startswith("http://"):
        return
    if any(setting in source for source in sources for setting in _SETTINGS):
        return
    # A version that is built another way makes its own client.
    with contextlib.suppress(Exception):
        if module._client is None:
            module._client = module.Windmill(verify=_loopback_context())


@functools.cache
def _loopback_context() -> object:
    """Return a TLS context that verifies and trusts nobody, so it can only refuse."""
    import ssl  # Only environments that hold wmill pay for it.

    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
