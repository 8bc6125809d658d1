"""Runs pytest with ThreadSanitizer's runtime preloaded, and fails on any report.

Usage: tsan.py RUNTIME PYTEST_ARGUMENT...

Reports go to files, so that none is lost in a worker process or in output that a test captures.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# glibc frees an ended thread's thread-local memory under a lock that the sanitizer cannot see.
SUPPRESSIONS = "race:_dl_deallocate_tls\n"


def require_instrumented() -> None:
    """Any other build would pass. It is found without an import, which needs the runtime."""
    package = Path(importlib.util.find_spec("feedline").origin).parent
    if not any(b"__tsan_func_entry" in path.read_bytes() for path in package.glob("_kernels*.so")):
        sys.exit(f"the kernels in {package} were not built with -fsanitize=thread; use `make tsan`")


def main() -> None:
    runtime, *arguments = sys.argv[1:]
    require_instrumented()
    with tempfile.TemporaryDirectory(prefix="feedline-tsan-") as folder:
        # Tests fork on purpose, and exit while daemon threads run.
        options = f"log_path={folder}/report die_after_fork=0 report_thread_leaks=0"
        Path(folder, "suppressions").write_text(SUPPRESSIONS)
        options += f" suppressions={folder}/suppressions"
        status = subprocess.call(
            [sys.executable, "-m", "pytest", *arguments],
            env={**os.environ, "LD_PRELOAD": runtime, "TSAN_OPTIONS": options},
        )
        reports = "".join(path.read_text() for path in sorted(Path(folder).glob("report*")))
    sys.exit(f"{reports}\nThreadSanitizer reported the above" if reports else status)


if __name__ == "__main__":
    main()
