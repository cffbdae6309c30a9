"""Forks a process for each request that the worker sends on the control socket.

A request is one byte with four descriptors: the job, report, log and status pipes.
The parent writes two lines to the last: the fork's id, and later its wait status.
"""

import contextlib
import os
import select
import signal
import socket
from typing import NamedTuple

CONTROL_DESCRIPTOR = 3


class Pipes(NamedTuple):
    """The descriptors over which a fork takes its job and reports the outcome."""

    job: int
    report: int


def serve() -> Pipes:
    """Return once in each fork. The parent exits when the worker is gone."""
    control = socket.socket(fileno=CONTROL_DESCRIPTOR)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    status_pipes: dict[int, int] = {}

    while True:
        ready, _, _ = select.select([CONTROL_DESCRIPTOR, woken], [], [])
        if woken in ready:
            os.read(woken, 4096)
            _reap(status_pipes)
        if CONTROL_DESCRIPTOR not in ready:
            continue
        request, descriptors, _, _ = socket.recv_fds(control, 1, 4)
        if not request:
            os._exit(0)
        job, report, log, status = descriptors
        pid = os.fork()
        if pid == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            control.close()
            os.dup2(log, 1)
            os.dup2(log, 2)
            _close(log, status, woken, wake, *status_pipes.values())
            os.set_inheritable(report, False)
            return Pipes(job, report)
        # The group exists before the worker learns the id, so no signal can miss it.
        with contextlib.suppress(ProcessLookupError):
            os.setpgid(pid, pid)
        _close(job, report, log)
        status_pipes[pid] = status
        _tell(status, pid)


def _reap(status_pipes: dict[int, int]) -> None:
    while status_pipes:
        pid, wait_status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return
        if pid in status_pipes:
            _tell(status_pipes[pid], wait_status)
            os.close(status_pipes.pop(pid))


def _tell(pipe: int, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, b"%d\n" % number)


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
