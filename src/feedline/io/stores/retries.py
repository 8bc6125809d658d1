"""Making a request until it works: which failures pass, how long to wait, and when to give up."""

import logging
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

from feedline.errors import Cure, Explanation, explanation_of, make_error
from feedline.faults import causes_of, is_network_fault
from feedline.io.errors import FileChangedError, own_failure
from feedline.io.stores.store import CheckStop
from feedline.redaction import redact_path

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 10.0
# Shorter pauses are routine on a busy store, and are not logged.
_LOGGED_PAUSE_SECONDS = 1.0
# An error of no known kind, such as a driver's own, is retried only this long.
_UNKNOWN_ERROR_SECONDS = 2.0
_WAKE_SECONDS = 0.1
_LEAST_BYTES_PER_STALL = 1 << 20
_LASTING = (IsADirectoryError, NotADirectoryError, NotImplementedError, TypeError, ValueError)
_LOG = logging.getLogger("feedline")
# A generator of its own, so that a retry does not move the one that the user has seeded.
_JITTER = random.SystemRandom()

_Result = TypeVar("_Result")


class Patience(NamedTuple):
    """The entries of `storage_options` that are feedline's own."""

    retry_seconds: float = 60.0
    stall_seconds: float = 30.0

    @staticmethod
    def of(options: Mapping[str, Any]) -> "Patience":
        given = {name: options[name] for name in Patience._fields if name in options}
        for name, value in given.items():
            least = "0 or more" if name == "retry_seconds" else "above 0"
            if not isinstance(value, int | float) or isinstance(value, bool):
                raise TypeError(f"{name} in storage_options must be a number, not {value!r}")
            if not (value > 0 or (value == 0 and name == "retry_seconds")):
                raise ValueError(f"{name} in storage_options must be {least}, not {value!r}")
        return Patience(**given)


class HttpError(OSError):
    """A reply whose status is a failure."""

    def __init__(self, status: int, headers: Mapping[str, str], text: str = "") -> None:
        super().__init__(f"HTTP status {status} {text}".strip())
        self.status, self.headers = status, headers


class Attempt:
    """One try of a request.

    Attributes:
        heard_at: When the server last sent something. A request that streams updates it.
        stalls_allowed: After how many times `stall_seconds` of silence the attempt is given up.
        cancel: Ends the request, if it can be ended. Otherwise it is left behind on its thread.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self.heard_at = time.monotonic()
        self.stalls_allowed = 1.0
        self.cancel: Callable[[], object] = lambda: None

    def expect(self, nbytes: int) -> None:
        """Allows time for a transfer that shows no progress, and so may just be slow."""
        self.stalls_allowed += nbytes / _LEAST_BYTES_PER_STALL

    def hear(self) -> None:
        self.heard_at = time.monotonic()


def retry(
    doing: str,
    path: str,
    start: Callable[[Attempt], Future[_Result]],
    patience: Patience,
    check_stop: CheckStop,
) -> _Result:
    """Returns the result of the request that `start` begins. `doing` is as in "cannot ...".

    `path` is the request's, which a driver's error may quote with its secrets.
    """
    pauses, first_failure = _pauses(), math.inf
    for number in range(1, 1 << 62):
        attempt = Attempt(number)
        try:
            return _await(start(attempt), attempt, doing, patience, check_stop)
        except (ImportError, MemoryError, FileChangedError) as error:
            raise own_failure(error) from None
        except Exception as error:  # each driver has its own kinds
            cause = f"{type(error).__name__}: {error}".removeprefix("HttpError: ")
            cause = cause.replace(path, redact_path(path))
            kind, seconds, asked = _judge(error, patience)
            # It may pass even if the user allows no time for that.
            may_pass = _judge(error, patience._replace(retry_seconds=1))[1] > 0
        first_failure = min(first_failure, now := time.monotonic())
        left = first_failure + seconds - now
        if left <= 0 or asked > left:
            # This is outside the handler, since a driver's own error may show a URL's secrets.
            raise _failure(kind, doing, cause, number, asked if left > 0 else 0, may_pass)
        pause = max(min(next(pauses), left), asked)
        if pause >= _LOGGED_PAUSE_SECONDS or now - attempt.heard_at >= patience.stall_seconds:
            _LOG.warning("cannot %s (%s); trying again in %.1f s", doing, cause, pause)
        while (left := now + pause - time.monotonic()) > 0:
            check_stop()
            time.sleep(min(left, _WAKE_SECONDS))
    raise AssertionError("the last attempt returns or raises")


def _pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE_SECONDS
    while True:
        yield pause * _JITTER.uniform(0.5, 1)  # or all ranks would come back at the same moment
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _await(
    reply: Future[_Result], attempt: Attempt, doing: str, patience: Patience, check_stop: CheckStop
) -> _Result:
    stall, logged_at = patience.stall_seconds, 0.0
    try:
        while not reply.done() and not wait([reply], min(_WAKE_SECONDS, stall)).done:
            check_stop()
            now = time.monotonic()
            silence = now - attempt.heard_at
            if silence >= stall * attempt.stalls_allowed:
                raise TimeoutError(f"no reply for {silence:.3g} s")
            if min(silence, now - logged_at) >= stall:
                logged_at = now
                _LOG.warning("still waiting after %.3g s to %s", silence, doing)
    except BaseException:
        attempt.cancel()
        raise
    return reply.result()


def _judge(error: Exception, patience: Patience) -> tuple[type[OSError], float, float]:
    """Returns the kind of a failure, how long it is worth retrying, and the pause that it asks."""
    status, headers = _reply_in(error)
    if status in (408, 425, 429, 499) or (status >= 500 and status != 501):
        return OSError, patience.retry_seconds, _retry_after(headers)
    # gcsfs reports a 403 as a plain OSError.
    is_forbidden = type(error) is OSError and str(error).startswith("Forbidden")
    if status in (401, 403) or isinstance(error, PermissionError) or is_forbidden:
        return PermissionError, 0, 0
    if status in (404, 410) or isinstance(error, FileNotFoundError):
        return FileNotFoundError, 0, 0
    # S3 reports an idle connection as a bad request.
    if (status >= 400 and "RequestTimeout" not in str(error.__cause__)) or isinstance(
        error, _LASTING
    ):
        return OSError, 0, 0
    if isinstance(error, OSError | EOFError) or is_network_fault(error):
        return OSError, patience.retry_seconds, 0
    return OSError, min(patience.retry_seconds, _UNKNOWN_ERROR_SECONDS), 0


def status_in(error: Exception) -> int:
    """The HTTP status that is behind a driver's error, or 0."""
    return _reply_in(error)[0]


def _reply_in(error: Exception) -> tuple[int, Mapping[str, str]]:
    for each in causes_of(error):
        reply = getattr(each, "response", None)
        if isinstance(reply, dict):  # botocore's
            facts = reply.get("ResponseMetadata", {})
            return facts.get("HTTPStatusCode", 0), facts.get("HTTPHeaders", {})
        # gcsfs calls it `code`, which in aiohttp's errors is 400 for a reply that was cut short.
        own = "code" if type(each).__module__.startswith("gcsfs") else "status"
        for holder, name in ((reply, "status_code"), (each, own)):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return status, getattr(holder, "headers", None) or {}
    return 0, {}


def _retry_after(headers: Mapping[str, str]) -> float:
    import email.utils  # slow to import

    text = next((value for name, value in headers.items() if name.lower() == "retry-after"), "")
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    date = email.utils.parsedate_tz(text)
    return max(0, email.utils.mktime_tz(date) - time.time()) if date else 0


def _failure(
    kind: type[OSError], doing: str, cause: str, attempts: int, asked: float, may_pass: bool
) -> OSError:
    problem = f"cannot {doing}{f', in {attempts} attempts' * (attempts > 1)}: {cause}"
    if asked:
        problem += f". The server asks for a pause of {asked:.0f} s"
    cures: tuple[str, ...] = (Cure.CHECK_STORAGE_OPTIONS,) * (kind is PermissionError)
    cures += (Cure.RETRY_LONGER,) * may_pass
    return own_failure(make_error(kind, Explanation(problem, cures)))


def has_outlasted_retries(error: OSError) -> bool:
    """Whether the store could not be reached or kept failing, as opposed to refusing."""
    return Cure.RETRY_LONGER in explanation_of(error).cures
