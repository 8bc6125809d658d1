import gc
import os
import threading

import pytest
from hypothesis import HealthCheck, settings
from servers import store  # noqa: F401
from stores import no_pauses, s3, server  # noqa: F401

from feedline import _kernels

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hugging Face's libraries read these when they are imported, also in a test's child processes.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.fixture(params=_kernels.instruction_sets())
def each_instruction_set(request):
    _kernels.use_instruction_set(request.param)
    yield
    _kernels.use_instruction_set(_kernels.instruction_sets()[-1])


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Keeps the tests out of the user's own cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def check_resume_checks_files_too(caplog, request):
    """It only logs that a pipeline cannot be saved, which would hide an operator that cannot."""
    yield
    if "unpicklable" not in request.keywords:
        assert not [r for r in caplog.get_records("call") if "checked only states" in r.message]


@pytest.fixture(autouse=True)
def no_thread_outlives_its_test():
    yield

    def running():
        return [thread for thread in threading.enumerate() if thread.name.startswith("feedline")]

    if running():
        gc.collect()  # a caught exception's traceback may still hold an iterator
    for thread in running():
        thread.join(5)
    assert not running()
