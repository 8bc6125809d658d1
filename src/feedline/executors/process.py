"""Workers that are processes on this machine, from the consumer's side."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import signal
import socket
import sys
import threading
import weakref

from feedline.executors.channel import Channel
from feedline.executors.connection import WorkerConnection, WorkerDied
from feedline.executors.launcher import PLAIN, WITH_TORCH
from feedline.executors.service import Surroundings
from feedline.executors.wire import Packed, pack
from feedline.io.streams import nameless_file

_REAP_SECONDS = 2.0
_START = (
    "import json, os, sys; os.closerange(3, 65536); sys.path[:] = json.loads(sys.argv.pop()); "
    "from feedline.executors.launcher import main; main()"
)


def _environment() -> dict[str, str]:
    # There is a worker for each core, so none needs a pool of threads for its arithmetic.
    return {"OMP_NUM_THREADS": "1", **os.environ}


class _Launcher:
    """This process's launcher. It starts on first use, and ends when this process does."""

    def __init__(self) -> None:
        self.kind = PLAIN
        self._lock = threading.Lock()
        self._control: socket.socket | None = None
        self._pid = 0

    def fork_worker(self, files: list[int]) -> None:
        with self._lock:
            if self._control:
                try:
                    socket.send_fds(self._control, [self.kind], files)
                    return
                except ConnectionError:
                    self._control.close()
                    with contextlib.suppress(ChildProcessError):
                        os.waitpid(self._pid, 0)
            self._control = None
            self._control = self._start()
            socket.send_fds(self._control, [self.kind], files)

    def abandon_after_fork(self) -> None:
        if self._control:
            self._control.close()
        self._lock, self._control = threading.Lock(), None

    def _start(self) -> socket.socket:
        ours, theirs = _socket_pair()
        with theirs:
            self._pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-P", "-c", _START, json.dumps(Surroundings.here().path)],
                _environment(),
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
                setsigmask=[signal.SIGINT],
            )
        atexit.register(ours.close)
        return ours


class ProcessConnection(WorkerConnection):
    def __init__(self) -> None:
        with contextlib.ExitStack() as theirs:
            (ours, connection), (self._leash, leash) = _socket_pair(), _socket_pair()
            theirs.enter_context(connection)
            theirs.enter_context(leash)
            memory_file = nameless_file()
            self._channel = Channel(ours, memory_file)
            _connections.add(self)
            _launcher.fork_worker([connection.fileno(), memory_file, leash.fileno()])

    def greet(self) -> None:
        try:
            self._channel.send(pack((Surroundings.here(), _environment())))
            if self._channel.connection.recv(1):
                return
        except ConnectionError:
            pass
        raise self._death()

    def exchange(self, request: Packed) -> Packed:
        try:
            self._channel.send(request)
            return self._channel.receive()
        except (EOFError, ConnectionError):
            raise self._death() from None

    def note_torch(self) -> None:
        _launcher.kind = WITH_TORCH

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._leash.shutdown(socket.SHUT_WR)
        with contextlib.suppress(OSError):
            self._channel.connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reap()
        self.abandon()

    def abandon(self) -> None:
        """Closes this process's files without telling the worker, which may be another's."""
        self._leash.close()
        self._channel.close()

    def _reap(self) -> int | None:
        """Has the worker killed, if it lives. Returns its exit status, the first time."""
        self.stop()
        try:
            self._leash.settimeout(_REAP_SECONDS)
            return int(self._leash.recv(16))
        except (OSError, ValueError):
            return None

    def _death(self) -> WorkerDied:
        status = self._reap()
        if status is None:
            return WorkerDied("ended for an unknown reason; see the standard error")
        if status >= 0:
            return WorkerDied(f"exited with status {status}")
        return WorkerDied(f"was ended by signal {-status} ({signal.strsignal(-status)})")


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)  # whatever `socket.setdefaulttimeout` was given
    return pair


def _abandon_all() -> None:
    _launcher.abandon_after_fork()
    for connection in list(_connections):
        connection.abandon()


_launcher = _Launcher()
_connections: weakref.WeakSet[ProcessConnection] = weakref.WeakSet()
os.register_at_fork(after_in_child=_abandon_all)
