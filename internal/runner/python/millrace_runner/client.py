"""Takes the start-up costs of the wmill package out of each run."""

import contextlib
import functools
import importlib
import os
import socket
import sys
import threading
from collections.abc import Iterable
from typing import Any

# A script that names one of these may change it before its first call.
_SETTINGS = (b"BASE_INTERNAL_URL", b"WM_TOKEN", b"WM_WORKSPACE", b"WM_MOCKED_API_FILE")
_REHEARSAL_SECONDS = 2


def preload() -> None:
    """Import wmill, if it is installed, and all that its first request would."""
    # A fault here shows again, with its place, when the script imports the package.
    with contextlib.suppress(Exception):
        importlib.import_module("wmill")
        rehearse()


def rehearse() -> None:
    """Make one request to a throwaway listener, and leave no thread or socket behind."""
    httpx = sys.modules.get("httpx")
    if httpx is None:
        return
    with contextlib.suppress(Exception), socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(_REHEARSAL_SECONDS)
        server = threading.Thread(target=_answer, args=(listener,))
        server.start()
        try:
            httpx.post(
                f"http://127.0.0.1:{listener.getsockname()[1]}/",
                params={"key": "a/b"},
                json={},
                verify=_loopback_context(),
                timeout=_REHEARSAL_SECONDS,
            ).json()
        finally:
            server.join()


def _answer(listener: socket.socket) -> None:
    with contextlib.suppress(OSError), listener.accept()[0] as connection:
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        while connection.recv(4096):
            pass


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
