"""The program that forks worker processes, and what those run.

A training process has threads, so a fork of it can deadlock, and a new interpreter for each worker
is slow to start. The launcher has imported feedline and has no threads. It never runs the user's
main module.

It holds a leash for each worker: a socket whose other end the consumer has. When that end closes,
even by a `kill -9`, it kills the worker, and answers with the exit status.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import selectors
import signal
import socket
import sys
import traceback
from collections.abc import Iterable
from typing import NoReturn

import numpy.random

from feedline.executors.channel import NO_SIGNAL, Channel
from feedline.executors.service import Service, Surroundings
from feedline.executors.wire import unpack

PLAIN = b"-"
WITH_TORCH = b"t"  # asks for torch to be imported once, before the fork


def main() -> NoReturn:
    """Runs the launcher, which forks a worker for each request on its standard input."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the consumer
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    control = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    workers: dict[socket.socket, int] = {}
    selector = selectors.PollSelector()
    selector.register(control, selectors.EVENT_READ)
    while selector.get_map():
        for key, _ in selector.select():
            if leash := key.data:
                selector.unregister(leash)
                _end_worker(leash, workers.pop(leash))
                continue
            kind, files, _, _ = socket.recv_fds(control, 1, 3)
            if not kind:
                selector.unregister(control)
                continue
            leash = socket.socket(fileno=files.pop())
            workers[leash] = _fork_worker(kind, files, [control, leash, *workers])
            selector.register(leash, selectors.EVENT_READ, leash)
    os._exit(0)


def _fork_worker(kind: bytes, files: list[int], own: Iterable[socket.socket]) -> int:
    if kind == WITH_TORCH:
        with contextlib.suppress(ImportError):
            importlib.import_module("torch")
    if not (pid := os.fork()):
        try:
            for each in own:
                each.close()
            for file in files:
                os.set_inheritable(file, False)
            _serve(Channel(socket.socket(fileno=files[0]), files[1]))
        except (EOFError, ConnectionError):
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    for file in files:
        os.close(file)
    return pid


def _end_worker(leash: socket.socket, pid: int) -> None:
    os.kill(pid, signal.SIGKILL)  # it has not been reaped, so the number is still its own
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with leash, contextlib.suppress(OSError):
        leash.send(b"%d" % status, NO_SIGNAL)


def _serve(channel: Channel) -> None:
    # A child of the user's function must not keep the socket open after this process has died.
    os.register_at_fork(after_in_child=channel.close)
    surroundings: Surroundings
    surroundings, environment = unpack(channel.receive())
    surroundings.enter_folder()
    sys.path[:] = surroundings.path
    importlib.invalidate_caches()
    os.environ.clear()
    os.environ.update(environment)
    numpy.random.seed()  # or all forks would draw the same numbers
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    service = Service(channel.stow)
    channel.connection.sendall(PLAIN)
    while True:
        channel.send(service.answer(channel.receive()))
