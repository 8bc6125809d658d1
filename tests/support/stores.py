"""A file system that counts and fails its requests, and S3 on a server of the tests' own."""

import contextlib
import itertools
import logging

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

from feedline.io.stores import retries


class Server:
    """What `Watched` has been asked for. `answer` can alter or refuse a reply."""

    def __init__(self):
        self.requests = []
        self.answer = lambda start, data: data


class Watched(LocalFileSystem):
    protocol = "watched"
    cachable = False

    def __init__(self, server):
        super().__init__()
        self._server = server

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("watched://"))

    def cat_file(self, path, start=None, end=None):
        self._server.requests.append((start, end))
        return self._server.answer(start, super().cat_file(path, start, end))


fsspec.register_implementation("watched", Watched, clobber=True)


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_pauses", lambda: itertools.repeat(0.001))


@pytest.fixture
def server(no_pauses):
    return Server()


@pytest.fixture(scope="module")
def s3():
    """The options that reach a bucket named "data", on loopback."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        # So that even a call that lost its options could reach nothing else.
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        options = {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint}
        with contextlib.suppress(FileExistsError):  # moto's buckets outlast its server
            fsspec.filesystem("s3", **options).mkdir("data")
        yield options
        server.stop()
