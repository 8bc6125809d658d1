"""Telling a fault of the machine from a fault of one element.

No framework is imported: their errors are known by the names of their classes, or, where they
raise a plain `RuntimeError`, by their messages.
"""

import errno
import re

_CLASS_NAMES = {
    *("OutOfMemoryError", "ResourceExhaustedError"),
    *("AcceleratorError", "CudaError", "CudaAPIError", "CUDADriverError", "CUDARuntimeError"),
}
# No other message holds these codes by chance, so they count in an error of any class.
_CODES = re.compile(r"RESOURCE_EXHAUSTED|(CUDA_ERROR|CU(BLAS|DNN|SOLVER|SPARSE)_STATUS)_[A-Z]")
_PHRASES = re.compile(
    r"out of memory|(can't|cannot|failed to) allocate|(not enough|insufficient) memory|bad_alloc"
    r"|invalid buffer size|\b(CUDA( driver| runtime)?|cuDNN|cuFFT|HIP) error",
    re.IGNORECASE,
)


def is_machine_fault(error: BaseException) -> bool:
    """Whether memory ran out or a GPU failed, so that the same element may well work later."""
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return True
    kind = type(error)
    if any(each.__name__ in _CLASS_NAMES for each in kind.__mro__):
        return True
    message = error.args[0] if error.args and isinstance(error.args[0], str) else ""
    is_plain = kind is OSError or isinstance(error, RuntimeError) or kind.__module__ == "cv2"
    return bool(_CODES.search(message) or (is_plain and _PHRASES.search(message)))
