"""Stores on loopback that log their requests, and fail the ones that a test chooses.

S3 is moto's. The others are small mocks of their documented HTTP APIs, whose ranges and conditions
are werkzeug's. `Driver` is a store with no server: an fsspec file system of a third party.
"""

import contextlib
import gzip
import hashlib
import io
import itertools
import json
import logging
import re
import socket
import threading
import urllib.parse

import fsspec
import pytest
from common import PATIENCE
from werkzeug.exceptions import HTTPException, NotFound, PreconditionFailed
from werkzeug.serving import make_server
from werkzeug.utils import redirect
from werkzeug.wrappers import Request, Response

DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
STATUSES = {"busy": 503, "throttled": 429, "forbidden": 403}


class Store:
    """The base of the stores.

    Attributes:
        fault: Given a request's description, returns the name of its fault, or None.
        requests: Each request's description, such as "GET /bucket/key?query bytes=0-9".
        sent: The bytes of all replies.
    """

    def __init__(self):
        self.files, self.generations, self.encodings = {}, {}, {}
        self.released = threading.Event()
        self.retry_after = "0"
        self._generation = itertools.count(1)
        self.reset()

    def reset(self):
        self.requests, self.sent, self.fault = [], 0, lambda request: None

    def put(self, name, data):
        self.files[name], self.generations[name] = data, next(self._generation)

    def remove(self, name):
        self.files.pop(name, None)

    def names(self):
        return sorted(self.files)

    def get(self, name):
        return self.files[name]

    def note(self, request):
        self.requests.append(request)
        fault = self.fault(request)
        if fault == "stall":
            self.released.wait(PATIENCE)
        return fault

    def listing(self, prefix, delimiter="/"):
        """The names of files, and of folders with their slash, that start with `prefix`."""
        found = set()
        for name in self.names():
            if name.startswith(prefix):
                inner, slash, _ = name[len(prefix) :].partition(delimiter or "\0")
                found.add(prefix + inner + slash)
        return sorted(found)


class Driver(Store):
    def __init__(self):
        super().__init__()
        self.url, self.options = "driver://data", {"store": self}

    def ask(self, request):
        fault = self.note(request)
        if fault == "forbidden":
            raise PermissionError("denied")
        if fault in ("busy", "throttled", "dropped", "stall"):
            raise ConnectionResetError(fault)
        return fault


class DriverFileSystem(fsspec.AbstractFileSystem):
    protocol, cachable, local_file = "driver", False, True

    def __init__(self, store):
        super().__init__()
        self.store = store

    def ls(self, path, detail=True):
        self.store.ask(f"LIST {path}")
        prefix = f"{path.rstrip('/')}/".removeprefix("data/")
        return [self._facts(name) for name in self.store.listing(prefix)]

    def info(self, path):
        self.store.ask(f"HEAD {path}")
        name = path.removeprefix("data/")
        if name not in self.store.files and not self.store.listing(f"{name}/"):
            raise FileNotFoundError(path)
        return self._facts(name)

    def cat_file(self, path, start=None, end=None):
        fault = self.store.ask(f"GET {path} bytes={start}-{end}")
        if (data := self.store.files.get(path.removeprefix("data/"))) is None:
            raise FileNotFoundError(path)
        part = data[start:end]
        return {"cut": part[:-1], "long": part + b"more", "whole": data}.get(fault, part)

    def put_file(self, local_path, path):
        with open(local_path, "rb") as file:
            data = file.read()
        self._change(f"PUT {path}", lambda: self.store.put(path.removeprefix("data/"), data))

    def cp_file(self, source, target):
        data = self.store.files[source.removeprefix("data/")]
        self._change(f"COPY {target}", lambda: self.store.put(target.removeprefix("data/"), data))

    def rm_file(self, path):
        self._change(f"DELETE {path}", lambda: self.store.remove(path.removeprefix("data/")))

    def _change(self, request, change):
        fault = self.store.ask(request)
        change()
        if fault == "cut":
            raise ConnectionResetError("the reply was lost")

    def _facts(self, name):
        if name not in self.store.files:
            return {"name": f"data/{name}".rstrip("/"), "type": "directory", "size": 0}
        size, tag = len(self.store.files[name]), self.store.generations[name]
        return {"name": f"data/{name}", "type": "file", "size": size, "etag": tag}


fsspec.register_implementation("driver", DriverFileSystem, clobber=True)


class Server(Store):
    """A subclass writes `answer`, and sets `url` and `options`."""

    def __init__(self):
        super().__init__()
        logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
        self._http = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._http.port}"
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.released.set()
        self._http.shutdown()
        self._http.server_close()

    def _serve(self, environ, start):
        environ["wsgi.input"] = io.BytesIO(Request(environ).get_data())
        asked = environ.get("HTTP_RANGE") or environ.get("HTTP_X_MS_RANGE") or ""
        target = urllib.parse.unquote(environ["RAW_URI"])
        fault = self.note(f"{environ['REQUEST_METHOD']} {target} {asked}".strip())
        if fault in ("dropped", "stall"):
            with contextlib.suppress(OSError):
                environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionResetError
        if fault in STATUSES:
            headers = {"Retry-After": self.retry_after}
            return Response("", STATUSES[fault], headers)(environ, start)
        if fault == "whole":
            environ.pop("HTTP_RANGE", None)
        try:
            reply = Response.force_type(self.answer(Request(environ)), environ)
        except HTTPException as error:
            reply = error.get_response()
        body = b"".join(reply.get_app_iter(environ))
        headers = reply.get_wsgi_headers(environ)
        if fault == "long" and asked:
            body += b"more"
            headers["Content-Length"] = len(body)
        self.sent += len(body)
        start(reply.status, headers.to_wsgi_list())
        return [body[:-1] if fault == "cut" else body]

    def send(self, request, name, tag=None):
        if name not in self.files:
            raise NotFound
        data = self.files[name]
        reply = Response(data, mimetype="application/octet-stream")
        reply.set_etag(tag or str(self.generations[name]))
        if encoding := self.encodings.get(name):
            reply.content_encoding = encoding
        if request.if_match and reply.get_etag()[0] not in request.if_match:
            raise PreconditionFailed
        return reply.make_conditional(request, accept_ranges=True, complete_length=len(data))


def as_json(value):
    return Response(json.dumps(value), mimetype="application/json")


class Web(Server):
    def __init__(self):
        super().__init__()
        self.url, self.options = f"{self.endpoint}/data", {}

    def answer(self, request):
        name = request.path.removeprefix("/data/")
        if (name and not name.endswith("/")) or not (inside := self.listing(name)):
            return self.send(request, name)
        links = ["?C=N;O=D", "../", *(each.removeprefix(name) for each in inside)]
        return Response("".join(f'<a href="{link}">a</a>' for link in links), mimetype="text/html")


class S3(Server):
    def __init__(self):
        import boto3
        from moto.server import DomainDispatcherApplication, create_backend_app

        self._moto = DomainDispatcherApplication(create_backend_app)
        super().__init__()
        self._bucket = f"data-{self._http.port}"
        self.url = f"s3://{self._bucket}"
        self.options = {"key": "dummy", "secret": "dummy", "endpoint_url": self.endpoint}
        login = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        boto3.client("s3", "us-east-1", endpoint_url=self.endpoint, **login).create_bucket(
            Bucket=self._bucket
        )

    def answer(self, request):
        return self._moto

    @property
    def _backend(self):
        from moto.s3.models import s3_backends

        return s3_backends["123456789012"]["aws"]

    def put(self, name, data):
        self._backend.put_object(self._bucket, name, data)

    def remove(self, name):
        self._backend.delete_object(self._bucket, name)

    def names(self):
        return sorted(self._backend.get_bucket(self._bucket).keys)

    def get(self, name):
        return self._backend.get_object(self._bucket, name).value


class Gcs(Server):
    page_size = 1000

    def __init__(self):
        super().__init__()
        self.url = "gs://data"
        self.options = {"token": "anon", "project": "none", "endpoint_url": self.endpoint}

    def answer(self, request):
        name = request.path.partition("/b/data/o")[2][1:]
        if request.path.startswith("/upload/"):
            parts = re.fullmatch(rb".*?\n\n(.*?)\n--.*?\n\n(.*)\n--.*", request.get_data(), re.S)
            self.put(name := json.loads(parts[1])["name"], parts[2])
        elif "/rewriteTo/" in name:
            source, _, name = name.partition("/rewriteTo/b/data/o/")
            self.put(name, self.files[source])
            return as_json({"done": True})
        elif not name:
            return self._page(request.args)
        if name not in self.files:
            raise NotFound
        if request.method == "DELETE":
            self.remove(name)
            return Response(status=204)
        if request.args.get("alt") != "media":
            return as_json(self._about(name))
        if request.args.get("ifGenerationMatch") not in (None, str(self.generations[name])):
            raise PreconditionFailed
        if self.encodings.get(name) == "gzip" and "gzip" not in request.accept_encodings:
            return Response(gzip.decompress(self.files[name]))
        return self.send(request, name)

    def _about(self, name):
        about = {"name": name, "bucket": "data", "size": str(len(self.files[name]))}
        encoding = {"contentEncoding": self.encodings[name]} if name in self.encodings else {}
        return {**about, "generation": str(self.generations[name]), **encoding}

    def _page(self, query):
        names = self.listing(query.get("prefix", ""), query.get("delimiter"))
        names = [n for n in names if n >= query.get("pageToken", query.get("startOffset", ""))]
        size = min(self.page_size, int(query.get("maxResults", 1000)))
        page = {
            "items": [self._about(name) for name in names[:size] if name in self.files],
            "prefixes": [name for name in names[:size] if name not in self.files],
        }
        return as_json(page | ({"nextPageToken": names[size]} if names[size:] else {}))


class Hub(Server):
    def __init__(self):
        super().__init__()
        self.url, self.options = "hf://datasets/a/b", {"endpoint": self.endpoint, "token": False}

    def answer(self, request):
        if request.path.startswith("/blobs/"):
            return self.send(request, request.path.removeprefix("/blobs/"), "of another server")
        kind, name = re.fullmatch(r".*?/datasets/a/b(?:/(.+?)/main/?(.*))?", request.path).groups()
        if kind == "resolve" and name in self.files:
            reply = redirect(f"/blobs/{name}")
            reply.headers["X-Linked-Etag"] = f'"{self._about(name)["lfs"]["oid"]}"'
            return reply
        if kind == "paths-info":
            names = request.form.getlist("paths") or request.get_json()["paths"]
            return as_json(
                [self._about(n) for n in names if n in self.files or self.listing(f"{n}/")]
            )
        if kind == "tree" and (names := self.listing(name and f"{name}/")):
            return as_json([self._about(each.rstrip("/")) for each in names])
        if kind in (None, "revision"):
            return as_json({"id": "a/b"})
        return Response("", 404, {"X-Error-Code": "EntryNotFound"})

    def _about(self, name):
        if name not in self.files:
            return {"type": "directory", "path": name, "oid": "0"}
        size, digest = len(self.files[name]), hashlib.sha256(self.files[name]).hexdigest()
        large = {"oid": digest, "size": size, "pointerSize": 130}
        return {"type": "file", "path": name, "size": size, "oid": digest[::-1][:40], "lfs": large}


class Azure(Server):
    def __init__(self):
        super().__init__()
        self.url = "az://data"
        address = f"BlobEndpoint={self.endpoint}/account;AccountName=account;AccountKey=ZHVtbXk="
        self.options = {"connection_string": address}

    def answer(self, request):
        name = request.path.removeprefix("/account/data")[1:]
        if request.args.get("comp") == "list":
            names = self.listing(request.args.get("prefix", ""), request.args.get("delimiter"))
            blobs = "".join(map(self._about, names))
            start = '<EnumerationResults ContainerName="data">'
            text = f"{start}<Blobs>{blobs}</Blobs><NextMarker/></EnumerationResults>"
            return Response(text, mimetype="application/xml")
        if not name:
            return Response()
        if request.method == "PUT":
            # A copy is accepted, and stays pending for ever.
            if "x-ms-copy-source" in request.headers:
                return Response("", 202, {"x-ms-copy-status": "pending"})
            self.put(name, request.get_data())
            return Response("", 201)
        if name not in self.files:
            return Response("", 404, {"x-ms-error-code": "BlobNotFound"})
        if request.method == "DELETE":
            self.remove(name)
            return Response("", 202)
        if asked := request.headers.get("x-ms-range"):
            request.environ["HTTP_RANGE"] = asked
        reply = self.send(request, name)
        reply.headers.update({"x-ms-blob-type": "BlockBlob", "Last-Modified": DATE})
        return reply

    def _about(self, name):
        if name not in self.files:
            return f"<BlobPrefix><Name>{name}</Name></BlobPrefix>"
        facts = (
            f"<Last-Modified>{DATE}</Last-Modified><Etag>{self.generations[name]}</Etag>"
            f"<Content-Length>{len(self.files[name])}</Content-Length><BlobType>BlockBlob</BlobType>"
        )
        return f"<Blob><Name>{name}</Name><Properties>{facts}</Properties></Blob>"


KINDS = {"driver": Driver, "http": Web, "s3": S3, "gs": Gcs, "hf": Hub, "az": Azure}


def _loopback_only(look_up):
    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            raise NotImplementedError(f"a test tried to reach {host!r}")
        return look_up(host, *arguments, **options)

    return guarded


@pytest.fixture
def store(request, monkeypatch):
    """An empty store of the kind that the test is parametrized with, indirectly."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setattr(socket, "getaddrinfo", _loopback_only(socket.getaddrinfo))
    started = KINDS[request.param]()
    if request.param == "hf":  # its requests all name the server above
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    yield started
    started.released.set()
    if isinstance(started, Server):
        started.stop()


def on_stores(*kinds):
    return pytest.mark.parametrize("store", kinds or KINDS, indirect=True)


def once(fault, when=lambda request: True):
    """A `Store.fault` for the first request that `when` accepts."""
    left = [fault]
    return lambda request: left.pop() if left and when(request) else None
