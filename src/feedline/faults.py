"""Telling a fault of the machine or the network from a fault of one element.

No framework is imported. Frameworks' errors are known by their classes' names, or, where they
raise a plain `RuntimeError`, by their messages.
"""

import errno
import re

_CLASS_NAMES = {
    *("OutOfMemoryError", "ResourceExhaustedError"),
    *("AcceleratorError", "CudaError", "CudaAPIError", "CUDADriverError", "CUDARuntimeError"),
}
_NETWORK_CLASS_NAME = re.compile(
    r"Connect(ion)?(Closed)?Error|Timeout(Error|Exception)?$|IncompleteRead|ChunkedEncodingError|ClientPayloadError"
    r"|NetworkError|RemoteProtocolError|ResponseStreamingError|Service(Request|Response)Error"
)
_PHRASES = re.compile(
    r"out of memory|(can't|cannot|failed to) allocate|(not enough|insufficient) memory|bad_alloc"
    r"|invalid buffer size|RESOURCE_EXHAUSTED|CU(BLAS|DNN|SOLVER|SPARSE)_STATUS_"
    r"|\b(CUDA( driver| runtime)?|cuDNN|cuFFT|HIP)[ _]error",
    re.IGNORECASE,
)
_MARK = "_is_machine_fault"


def mark_as_machine_fault(error: Exception) -> None:
    """Records that an error says nothing about the element, though its type cannot show that."""
    vars(error)[_MARK] = True


def is_machine_fault(error: BaseException) -> bool:
    """Whether memory ran out, or a GPU or a store failed, so that the element may work later.

    An error that was raised `from` such a fault counts too.
    """
    return any(map(_is_fault_itself, causes_of(error)))


def is_network_fault(error: BaseException) -> bool:
    """Whether a connection failed or timed out, in Python's words or in an HTTP library's."""
    kinds = (kind for cause in causes_of(error) for kind in type(cause).__mro__)
    return any(_NETWORK_CLASS_NAME.search(kind.__name__) for kind in kinds) or any(
        isinstance(getattr(cause, "reason", None), ConnectionError | TimeoutError)  # urllib's
        for cause in causes_of(error)
    )


def causes_of(error: BaseException) -> list[BaseException]:
    """The error, the one that it was raised `from`, and so on."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and not any(cause is each for each in chain):
        chain.append(cause)
    return chain


def _is_fault_itself(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or _MARK in vars(error):
        return True
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return True
    kind = type(error)
    if any(each.__name__ in _CLASS_NAMES for each in kind.__mro__):
        return True
    message = error.args[0] if error.args and isinstance(error.args[0], str) else ""
    if kind is OSError or isinstance(error, RuntimeError) or kind.__module__ == "cv2":
        return bool(_PHRASES.search(message))
    # Other errors often quote a record, which may say anything, so only JAX's prefix counts.
    return kind is ValueError and message.startswith("RESOURCE_EXHAUSTED: ")
