"""A file queue's SQLite database: its settings, and which worker has claimed which ticket.

Ticket t stands for place `t % files` of epoch `t // files`. docs/formats.md has the tables.
"""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import threading
import time
import urllib.parse
from collections.abc import Iterator
from typing import Any

from feedline.errors import DataLossError, StateError

VERSION = 1
_APPLICATION_ID = int.from_bytes(b"FLQU")
# SQLite's own wait cannot be interrupted, so it is short, and tried again.
_BUSY_SECONDS = 0.5
_PATIENCE_SECONDS = 120
# A pause between two tries, in which a fork or another thread can take `_NO_FORK`.
_YIELD_SECONDS = 0.001

# A fork waits until no connection is open. SQLite notes its locks in the process's memory, so a
# child would inherit a lock that nobody ever releases.
_NO_FORK = threading.RLock()
os.register_at_fork(
    before=_NO_FORK.acquire,
    after_in_parent=_NO_FORK.release,
    after_in_child=_NO_FORK._at_fork_reinit,  # type: ignore[attr-defined]
)

_TABLES = (
    "CREATE TABLE queue (settings TEXT NOT NULL, tickets INTEGER, issued INTEGER NOT NULL)",
    "CREATE TABLE claims (worker TEXT, number INTEGER, ticket INTEGER,"
    " PRIMARY KEY (worker, number)) WITHOUT ROWID",
    "CREATE TABLE released (worker TEXT PRIMARY KEY, kept INTEGER NOT NULL)",
    "CREATE TABLE returned (ticket INTEGER PRIMARY KEY)",
)


class ClaimLog:
    """A queue's database, in which each method is one transaction.

    With no `path` the database lives in memory. `label` names it in errors.
    """

    def __init__(self, path: str | None, label: str | None = None) -> None:
        self._path = path
        self._label = label or f"the queue {path!r}"
        self._memory = None if path else _connect(":memory:")

    def settle(self, settings: dict[str, Any], tickets: int | None) -> dict[str, Any]:
        """Makes the queue, unless it exists. Returns the settings that it has."""
        with self._transaction(may_create=True) as database:
            if not _one(database, "SELECT count(*) FROM sqlite_master"):
                database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                database.execute(f"PRAGMA user_version = {VERSION}")
                for table in _TABLES:
                    database.execute(table)
                database.execute(
                    "INSERT INTO queue VALUES (?, ?, 0)", (json.dumps(settings), tickets)
                )
            return self._settings(database)

    def claim(self, identity: str, worker: str, number: int) -> int | None:
        """Returns the ticket for a worker's claim of this number, or None if no ticket was left."""
        with self._transaction() as database:
            self._require_identity(database, identity)
            if _one(database, "SELECT count(*) FROM released WHERE worker = ?", worker):
                raise StateError(
                    f"worker {worker!r} was released from {self._label}, and others may have its "
                    "files. Go on under a new name, without its state."
                )
            logged = "SELECT ticket FROM claims WHERE worker = ? AND number = ?"
            if found := database.execute(logged, (worker, number)).fetchone():
                return None if found[0] is None else int(found[0])
            if number and not database.execute(logged, (worker, number - 1)).fetchone():
                raise StateError(
                    f"cannot resume: {self._label} has no claim {number - 1} of worker {worker!r}, "
                    "so it is older than the state. Restore the queue that goes with the state."
                )
            ticket = _next_ticket(database)
            database.execute("INSERT INTO claims VALUES (?, ?, ?)", (worker, number, ticket))
            return ticket

    def release(self, identity: str, worker: str, kept: int) -> list[int] | None:
        """Retires a worker, and hands back the tickets of all but its first claims.

        Returns those tickets, or None if the worker has made no claim.
        """
        with self._transaction() as database:
            self._require_identity(database, identity)
            count = _one(database, "SELECT count(*) FROM claims WHERE worker = ?", worker)
            earlier = _one(database, "SELECT min(kept) FROM released WHERE worker = ?", worker)
            stop = count if earlier is None else earlier
            rows = database.execute(
                "SELECT ticket FROM claims WHERE worker = ? AND number >= ? AND number < ?"
                " AND ticket IS NOT NULL ORDER BY number",
                (worker, min(kept, stop), stop),
            ).fetchall()
            database.executemany("INSERT INTO returned VALUES (?)", rows)
            database.execute("REPLACE INTO released VALUES (?, ?)", (worker, min(kept, stop)))
            return [ticket for (ticket,) in rows] if count else None

    def workers(self, identity: str) -> list[str]:
        """Returns the workers that have made a claim, and have not been released."""
        with self._transaction() as database:
            self._require_identity(database, identity)
            active = "SELECT worker FROM claims EXCEPT SELECT worker FROM released ORDER BY 1"
            return [worker for (worker,) in database.execute(active)]

    def _settings(self, database: sqlite3.Connection) -> dict[str, Any]:
        if _one(database, "PRAGMA application_id") != _APPLICATION_ID:
            raise self._damage("it holds no queue of feedline's")
        if (version := _one(database, "PRAGMA user_version")) != VERSION:
            raise StateError(
                f"{self._label} has format version {version}, and this feedline reads version "
                f"{VERSION}. Upgrade feedline."
            )
        try:
            return dict(json.loads(_one(database, "SELECT max(settings) FROM queue")))
        except (TypeError, ValueError):
            raise self._damage("its settings cannot be read") from None

    def _require_identity(self, database: sqlite3.Connection, identity: str) -> None:
        is_empty = not _one(database, "SELECT count(*) FROM sqlite_master")
        if is_empty or self._settings(database).get("identity") != identity:
            raise StateError(
                f"{self._label} has been removed or made anew since it was opened, and its claims "
                "are lost. Open it again, and start without a state."
            )

    @contextlib.contextmanager
    def _transaction(self, may_create: bool = False) -> Iterator[sqlite3.Connection]:
        """Runs one transaction. A file gets a new connection, since none may cross a fork."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        try:
            while True:
                with _NO_FORK, contextlib.ExitStack() as stack:
                    database = self._memory or stack.enter_context(self._open(may_create))
                    if _try(database, "BEGIN IMMEDIATE", deadline):
                        with database:
                            yield database
                            while not _try(database, "COMMIT", deadline):
                                pass
                        return
                time.sleep(_YIELD_SECONDS)
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
                raise self._damage(str(error)) from error
            raise OSError(f"cannot use {self._label}: {error}") from error

    def _open(self, may_create: bool) -> contextlib.closing[sqlite3.Connection]:
        place = urllib.parse.quote(os.fsencode(os.path.abspath(self._path or "")))
        return contextlib.closing(_connect(f"file://{place}?mode={'rwc' if may_create else 'rw'}"))

    def _damage(self, cause: str) -> DataLossError:
        return DataLossError(
            f"{self._label} is damaged or another kind of file: {cause}. Give a new queue a path "
            "of its own.",
            self._path,
        )


def _connect(address: str) -> sqlite3.Connection:
    return sqlite3.connect(
        address, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


def _try(database: sqlite3.Connection, statement: str, deadline: float) -> bool:
    """Runs a statement. Returns False if another process has the database, until the deadline."""
    try:
        database.execute(statement)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
            raise
        return False
    return True


def _one(database: sqlite3.Connection, query: str, *values: Any) -> Any:
    return database.execute(query, values).fetchone()[0]


def _next_ticket(database: sqlite3.Connection) -> int | None:
    if (ticket := _one(database, "SELECT min(ticket) FROM returned")) is not None:
        database.execute("DELETE FROM returned WHERE ticket = ?", (ticket,))
        return int(ticket)
    tickets, issued = database.execute("SELECT tickets, issued FROM queue").fetchone()
    if issued == tickets:
        return None
    database.execute("UPDATE queue SET issued = issued + 1")
    return int(issued)
