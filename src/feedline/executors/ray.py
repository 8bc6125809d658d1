"""Workers and shared objects that are Ray actors."""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from feedline.engine.execute.iteration import stop_all
from feedline.errors import StateError, WorkerError
from feedline.executors import has_inherited_ray
from feedline.executors.connection import WorkerConnection, WorkerDied
from feedline.executors.service import Service, Surroundings
from feedline.executors.wire import Packed, pack, unpack
from feedline.extras import require_extra

require_extra("ray")

import ray  # noqa: E402
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy  # noqa: E402

NAMESPACE = "feedline"
_WAKE_SECONDS = 0.1
_HEAD = "node:__internal_head__"

# Before Ray's own handler, whose shutdown would crash a thread that waits for an actor.
atexit.register(stop_all)


def cluster_cores() -> int:
    return max(1, int(sum(_cores_by_node().values())))


def _require_connection() -> None:
    if has_inherited_ray():
        raise RuntimeError(
            "Ray cannot be used in a fork of a connected process, such as a DataLoader's worker. "
            "Use num_workers=0, or spawn the workers and call ray.init() in each"
        )
    # Ray would start a cluster of its own, in which nothing is shared with other machines.
    if not ray.is_initialized():
        raise RuntimeError(
            "this process is not connected to Ray. Call ray.init() with the cluster's address "
            "first. Workers of executor='process' do not inherit a connection"
        )


def _nodes() -> list[dict[str, Any]]:
    _require_connection()
    return [node for node in ray.nodes() if node["Alive"]]


def _cores_by_node() -> dict[str, float]:
    return {node["NodeID"]: node["Resources"].get("CPU", 0) for node in _nodes()}


def _actor_on(node: str, kind: type, **options: Any) -> Any:
    """An actor class for `node`. It reserves no CPU, or two operators could wait for ever."""
    placement = NodeAffinitySchedulingStrategy(node, soft=False)  # or Ray picks one at random
    return _remote(kind).options(num_cpus=0, scheduling_strategy=placement, **options)


@functools.cache
def _remote(kind: type) -> Any:
    return ray.remote(kind)


def _last_line(error: Exception) -> str:
    line = str(error).strip().rpartition("\n")[2]
    return f"{type(error).__name__}: {line}"


class _WorkerActor:
    def enter(self, surroundings: Surroundings) -> None:
        surroundings.enter_folder()
        sys.path += [entry for entry in surroundings.path if entry not in sys.path]
        self._service = Service()

    def answer(self, request: Packed) -> Packed:
        return self._service.answer(request)


class RayConnection(WorkerConnection):
    def __init__(self, others: Iterable[WorkerConnection]) -> None:
        """Starts an actor on the node that has the fewest of `others` for its cores."""
        cores = _cores_by_node()
        load = Counter(
            connection.node for connection in list(others) if isinstance(connection, RayConnection)
        )
        self.node: str = min(cores, key=lambda node: (load[node] + 0.5) / (cores[node] or 1e-9))
        self._actor = _actor_on(self.node, _WorkerActor).remote()
        self._stopped = False

    def greet(self) -> None:
        self._call("enter", Surroundings.here())

    def exchange(self, request: Packed) -> Packed:
        reply: Packed = self._call("answer", request)
        return reply

    def stop(self) -> None:
        self._stopped = True

    def close(self) -> None:
        actor, self._actor, self._stopped = self._actor, None, True
        if actor is not None and ray.is_initialized():
            with contextlib.suppress(ValueError, ray.exceptions.RayError):  # of an earlier cluster
                ray.kill(actor)

    def _call(self, method: str, argument: Any) -> Any:
        _require_connection()
        try:
            result = None if self._stopped else getattr(self._actor, method).remote(argument)
            while not self._stopped:
                with contextlib.suppress(ray.exceptions.GetTimeoutError):
                    return ray.get(result, timeout=_WAKE_SECONDS)
                _require_connection()
        except ray.exceptions.RayError as error:
            raise WorkerDied(f"was lost with {_last_line(error)}") from error
        raise WorkerDied("was stopped")


class _Holder:
    def __init__(self, kind: type, *arguments: Any) -> None:
        self._held = kind(*arguments)

    def call(self, method: str, arguments: tuple[Any, ...]) -> Packed:
        try:
            return pack((getattr(self._held, method)(*arguments), None))
        except Exception as error:
            return pack((None, error))  # Ray would wrap it in a type of its own


class NamedActor:
    """Stands for the one `kind(*arguments)` that the whole cluster has under `name`.

    It lives on the head node, and outlasts the process that made it.
    """

    def __init__(self, name: str, may_create: bool, kind: type, *arguments: Any) -> None:
        _require_connection()
        self._name = name
        try:
            self._actor = ray.get_actor(name, NAMESPACE)
        except ValueError:
            if not may_create:
                raise StateError(f"the Ray actor {name!r} is gone, and all that it held") from None
            head = max(_nodes(), key=lambda node: _HEAD in node["Resources"])["NodeID"]
            options = {"namespace": NAMESPACE, "lifetime": "detached", "get_if_exists": True}
            self._actor = _actor_on(head, _Holder, name=name, **options).remote(kind, *arguments)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            result, failure = unpack(ray.get(self._actor.call.remote(method, arguments)))
        except ray.exceptions.RayError as error:
            raise WorkerError(f"lost the actor {self._name!r}: {_last_line(error)}") from error
        if failure:
            raise failure
        return result
