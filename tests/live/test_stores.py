"""Each store as its server and its driver behave."""

import gzip
import io
import logging
import re
import subprocess
import sys
import tarfile
import threading
import time
import traceback

import pytest
from common import frame, outcomes, run_python, write
from servers import on_stores, once

import feedline as fl
from feedline.io.stores import retries
from feedline.redaction import redact, redact_path

LINES = [b"line %05d" % n for n in range(20_000)]
TEXT = b"".join(line + b"\n" for line in LINES)
RANGE = 64 << 10


def lines(store, name, buffer_size=RANGE, **patience):
    options = {**store.options, **patience}
    return fl.TextLineDataset(f"{store.url}/{name}", None, buffer_size, storage_options=options)


def is_download(request):
    return request.startswith("GET") and "bytes=" in request and not request.endswith("=0-0")


@on_stores()
def test_globs(store):
    for name in ("a/1.txt", "a/2.txt", "a/.3.txt", "a/in/4.txt", "b/1.txt", "b/1.csv", "5.txt"):
        store.put(name, name.encode())
    expected = {
        "a/*": "a/1.txt a/2.txt",
        "*/1.txt": "a/1.txt b/1.txt",
        "[!a]/1.*": "b/1.csv b/1.txt",
        "**/*.txt": "5.txt a/1.txt a/2.txt a/in/4.txt b/1.txt",
        "a/.*": "a/.3.txt",
    }
    assert {pattern: b" ".join(lines(store, pattern)).decode() for pattern in expected} == expected
    for pattern in ("c/*", "a/*.csv", "a/9.txt"):
        with pytest.raises(FileNotFoundError, match="No files match"):
            lines(store, pattern)


@on_stores()
@pytest.mark.parametrize("pattern", ["*/*.txt", "**/part.txt"])
def test_a_listing_that_is_refused_is_an_error(store, pattern):
    for day in ("mon", "tue", "wed"):
        store.put(f"{day}/part.txt", b"line\n")
    store.fault = lambda request: "forbidden" if "tue" in request else None
    with pytest.raises(PermissionError, match=r"cannot list .*tue"):
        lines(store, pattern)
    assert sum("tue" in request for request in store.requests) <= 2  # it is not retried


@on_stores("gs")
def test_a_listing_of_several_pages(store, no_pauses):
    store.page_size = 5
    for n in range(23):
        store.put(f"part-{n:02}", b"%d" % n)
    store.fault = once("busy", lambda request: "pageToken=part-10" in request)
    assert list(map(int, lines(store, "part-*"))) == list(range(23))
    assert not [
        request for request in store.requests if "/o/part-0" in request and "?alt" not in request
    ]


@on_stores("s3", "gs")
def test_a_name_that_is_both_a_file_and_a_folder(store):
    for name, data in {"a": b"1", "a/x": b"2", "marked": b"", "marked/y": b"3"}.items():
        store.put(name, data)
    assert list(lines(store, "**")) == [b"1", b"2", b"3"]
    assert list(lines(store, "*/*")) == [b"2", b"3"]


@on_stores("s3", "gs", "driver")
def test_files_that_may_be_read_but_not_listed(store):
    for n in range(8):
        store.put(f"part-0000{n}-of-00008", b"%d" % n)
    store.fault = lambda r: "forbidden" if "prefix=" in r or r.startswith("LIST") else None
    assert list(map(int, lines(store, "part@8"))) == list(range(8))


@on_stores()
@pytest.mark.parametrize("other", [TEXT.upper(), TEXT[:-11], b"longer " + TEXT], ids=len)
@pytest.mark.parametrize("name", ["a", "b"])
def test_a_file_that_is_replaced_during_a_pass(store, name, other):
    store.put("a", TEXT)
    store.put("b", TEXT)
    dataset = lines(store, "[ab]").ignore_errors()
    iterator = iter(dataset)
    seen = [next(iterator)]
    store.put(name, other)
    for _ in range(2):
        with pytest.raises(OSError, match=f"/{name}' changed while it was being read"):
            seen.extend(iterator)
    assert seen == (LINES * 2)[: len(seen)]
    assert sorted(dataset) == sorted(LINES + other.splitlines())


@on_stores("s3", "gs", "hf", "driver", "az")
@pytest.mark.parametrize("way", ["interleave", "num_parallel_reads", "shards"])
def test_an_epoch_of_one_rank_costs_a_listing_and_its_own_downloads(store, way):
    for n in range(64):
        store.put(f"train-{n:05}-of-00064", frame(b"%d" % n))
        store.put(f"test-{n % 8:05}-of-00008", frame(b"%d" % n))
    options = {"storage_options": store.options}
    files = fl.Dataset.list_files(f"{store.url}/train-*", shuffle=False, **options).shard(8, 3)
    dataset = {
        "interleave": lambda: files.interleave(lambda path: fl.TFRecordDataset(path, **options)),
        "num_parallel_reads": lambda: fl.TFRecordDataset(files, num_parallel_reads=4, **options),
        "shards": lambda: fl.TFRecordDataset(f"{store.url}/test@8", **options),
    }[way]().repeat(2)
    assert dataset.cardinality() == fl.UNKNOWN_CARDINALITY  # which looks for an index, once
    assert len(store.requests) <= 12
    store.reset()
    assert len(list(dataset)) == 16
    others = [request for request in store.requests if not is_download(request)]
    # A driver with no conditional requests looks at a file before and after its download.
    assert len(others) <= (2 + 32 if store.url.startswith("driver") else 3), others


@on_stores("hf", "s3", "az")
def test_random_records_fetch_only_their_bytes(store):
    record = frame(b"x" * 1000)
    store.put("train", record * 6000)
    dataset = fl.TFRecordDataset(f"{store.url}/train", storage_options=store.options)
    shuffled = dataset.global_shuffle(seed=0).take(20)
    list(shuffled)  # which finds the offsets
    store.reset()
    assert list(shuffled) == [b"x" * 1000] * 20
    assert store.sent < 200 * len(record)


@on_stores("hf", "s3", "gs", "az", "http")
def test_an_index_that_was_copied_to_a_store(store, tmp_path):
    records = [b"%04d" % n * 250 for n in range(600)]
    fl.write_index(write(tmp_path / "train", frame(*records)))
    for name in ("train", ".feedline-index/counts.json", ".feedline-index/train.offsets"):
        store.put(name, (tmp_path / name).read_bytes())
    dataset = fl.TFRecordDataset(f"{store.url}/train", storage_options=store.options)
    store.reset()
    assert len(dataset) == 600 and list(dataset.part(4, 2)) == records[300:450]
    assert store.sent < 200 * len(records[0])


@on_stores("s3")
def test_writing_an_index_to_a_store(store):
    store.put("train", frame(b"a", b"b"))
    assert fl.write_index(f"{store.url}/tr*", storage_options=store.options) == 2
    assert len(fl.TFRecordDataset(f"{store.url}/*", storage_options=store.options)) == 2


@on_stores("gs", "http", "az")
def test_an_object_with_a_content_encoding(store, tmp_path):
    store.put("a", gzip.compress(TEXT, 0))
    store.encodings["a"] = "gzip"
    assert list(lines(store, "a")) == LINES
    options = {"storage_options": store.options}
    fixed = fl.FixedLengthRecordDataset(f"{store.url}/a", 11, compression_type="", **options)
    assert b"".join(fixed) == TEXT

    iter(fl.Dataset.range(3)).save(tmp_path / "iterator")
    store.put("a", gzip.compress((tmp_path / "iterator").read_bytes()))
    assert list(fl.Iterator.load(f"{store.url}/a", **options)) == [0, 1, 2]
    with pytest.raises(OSError, match="Content-Encoding: gzip"):
        fl.checkpoint.load(f"{store.url}/a", **options)
    store.put("a", TEXT)
    store.encodings["a"] = "UTF-8"
    assert list(lines(store, "a")) == LINES
    store.encodings["a"] = "br"
    with pytest.raises(OSError, match="Content-Encoding: br"):
        list(lines(store, "a").ignore_errors())


@on_stores("http")
def test_a_server_that_ignores_ranges(store):
    store.put("a", TEXT)
    store.fault = lambda request: "whole"
    assert list(lines(store, "a")) == LINES


@on_stores("http")
def test_a_url_that_is_signed_for_get_alone(store):
    store.put("a", TEXT)
    store.put("empty", b"")
    store.fault = lambda request: "forbidden" if request.startswith("HEAD") else None
    assert list(lines(store, "a?sig=1")) == LINES
    assert list(lines(store, "empty?sig=1")) == []


@on_stores("http")
def test_a_wrong_size_from_a_look_up(store):
    store.send = lambda request, name, send=store.send: _without_tag(send(request, name))
    store.put("a", b"<html>Please log in</html>")
    iterator = iter(lines(store, "a").ignore_errors())
    store.put("a", TEXT)
    with pytest.raises(OSError, match="it had 26 bytes, and the server now has 220000"):
        next(iterator)


def _without_tag(reply):
    del reply.headers["ETag"]
    return reply


@on_stores("http", "s3", "gs", "hf", "az")
def test_retry_after_is_honoured(store, no_pauses):
    store.put("a", b"line\n")
    iterator, times = iter(lines(store, "a", retry_seconds=5)), []
    throttle, store.retry_after = once("throttled"), "0.3"
    store.fault = lambda request: times.append(time.monotonic()) or throttle(request)
    assert list(iterator) == [b"line"]
    assert times[1] - times[0] >= 0.3

    iterator, store.retry_after = iter(lines(store, "a")), "3600"
    store.fault = lambda request: "busy"
    with pytest.raises(OSError, match=r"asks for a pause of 3600 s.*retry_seconds"):
        next(iterator)


@on_stores("driver")
def test_retries_last_about_a_minute(store, monkeypatch, caplog):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += max(seconds, 1e-6)

    store.put("a", b"line\n")
    iterator, clock = iter(lines(store, "a")), Clock()
    monkeypatch.setattr(retries, "time", clock)
    store.fault = lambda request: "dropped"
    with pytest.raises(OSError, match=r"in \d\d attempts"):
        next(iterator)
    assert 59 < clock.now < 61
    assert "trying again in" in caplog.text


@on_stores()
def test_a_stall_is_logged_and_retried(store, caplog):
    store.put("a", TEXT)
    store.fault = once("stall", is_download)
    assert list(lines(store, "a", stall_seconds=0.5)) == LINES
    assert re.search("cannot read byte 0 of .*Timeout.*trying again", caplog.text)
    store.released.set()


@on_stores("http")
def test_closing_an_iterator_ends_its_retries(store):
    store.put("a", TEXT)
    failing = threading.Event()
    iterator = iter(lines(store, "a").prefetch(10**6))
    store.fault = lambda r: (
        None if "bytes=0-" in r or f"={RANGE}-" in r else failing.set() or "busy"
    )
    next(iterator)
    assert failing.wait(60)
    iterator.close()  # the check for threads that outlive a test does the rest


@pytest.mark.parametrize(
    "options", [{"retry_seconds": -1}, {"stall_seconds": 0}, {"stall_seconds": "1"}]
)
def test_bad_patience(options):
    with pytest.raises((TypeError, ValueError), match="_seconds in storage_options must be"):
        fl.TextLineDataset("memory://a", storage_options=options)


@on_stores("http")
def test_several_ranges_and_files_are_fetched_at_once(store):
    for name in "abcdef":
        store.put(name, TEXT * 8)
    dataset, together = lines(store, "*", 1 << 20), threading.Barrier(4)

    def fault(request):
        if is_download(request) and ("/c " in request or "/d " in request):
            together.wait(60)

    store.fault = fault
    assert sum(map(len, dataset.batch(4096))) == 6 * 8 * len(LINES)
    assert not together.broken
    assert len(list(filter(is_download, store.requests))) == 12


@on_stores("gs")
def test_gcs_starts_no_grpc_so_that_a_fork_is_safe(store):
    store.put("a", b"line\n")
    job = """
        import gc, os, sys, feedline as fl
        options = {"token": "anon", "project": "none", "endpoint_url": sys.argv[1]}
        dataset = fl.TextLineDataset("gs://data/*", storage_options=options)
        assert list(dataset) == [b"line"]
        import gcsfs.core
        kinds = gcsfs.GCSFileSystem, gcsfs.core.GCSFileSystem
        print({type(each).__name__ for each in gc.get_objects() if type(each) in kinds})
        import warnings; warnings.simplefilter("ignore")
        if not os.fork():
            os._exit(list(dataset) != [b"line"])
        assert os.wait()[1] == 0
    """
    assert run_python(job, store.endpoint).strip() == "{'GCSFileSystem'}"


@on_stores("az")
def test_a_copy_on_azure_is_whole_when_it_returns(store):
    options = {"storage_options": store.options}
    for step in (1, 2):  # the second save copies its data file
        fl.checkpoint.save(f"{store.url}/model", {"step": step}, **options)
        assert fl.checkpoint.load(f"{store.url}/model", **options) == {"step": step}


@pytest.fixture
def ftp(tmp_path):
    """Serves tmp_path, except that the folder "locked" cannot be listed."""
    job = """if True:
        import logging, sys
        from pyftpdlib import authorizers, handlers, servers
        logging.basicConfig(level=logging.ERROR)
        users = handlers.FTPHandler.authorizer = authorizers.DummyAuthorizer()
        users.add_user("me", "SECRET", sys.argv[1])
        users.override_perm("me", sys.argv[1] + "/locked", "", recursive=True)
        server = servers.FTPServer(("127.0.0.1", 0), handlers.FTPHandler)
        print(server.address[1], flush=True)
        server.serve_forever()
    """
    (tmp_path / "locked").mkdir()
    with subprocess.Popen([sys.executable, "-c", job, tmp_path], stdout=subprocess.PIPE) as server:
        yield f"ftp://me:SECRET@127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.mark.parametrize("kind", ["tar", "ftp"])
def test_a_global_shuffle_over_one_connection(request, tmp_path, kind):
    records = [b"%d" % n * 50 for n in range(150)]
    for n in range(3):
        write(tmp_path / f"part-{n}", frame(*records[n::3]))
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        for n in range(3):
            archive.add(tmp_path / f"part-{n}", f"part-{n}")
    url = f"tar://part-*::{tmp_path}/all.tar"
    if kind == "ftp":
        url = request.getfixturevalue("ftp") + "/part-*"
    local = fl.TFRecordDataset(tmp_path / "part-*").global_shuffle(seed=1)
    assert list(fl.TFRecordDataset(url).global_shuffle(seed=1)) == list(local)


def test_an_ftp_folder_that_cannot_be_listed(ftp, tmp_path):
    for folder in ("empty", "open"):
        (tmp_path / folder).mkdir()
    for folder in ("locked", "open"):
        write(tmp_path / folder / "a", b"line\n")
    with pytest.raises(PermissionError, match=r"cannot list 'ftp://127.0.0.1:\d+/locked"):
        fl.TextLineDataset(f"{ftp}/*/*")
    assert list(fl.TextLineDataset(f"{ftp}/[eo]*/*", keyed=True)) == [
        (f"{ftp}/open/a:1".replace("me:SECRET@", "").encode(), b"line")
    ]
    with pytest.raises(FileNotFoundError, match="No files match"):
        fl.TextLineDataset(f"{ftp}/absent/*")


@on_stores("http")
@pytest.mark.parametrize("fault", [None, "forbidden", "busy", "dropped", "cut"])
@pytest.mark.parametrize("spelling", ["{url}/{name}?as=UTF-8''a b&token=SECRET", "{login}/{name}"])
def test_secrets_stay_out_of_errors_logs_and_keys(store, spelling, fault, caplog, tmp_path, capsys):
    from feedline.cli import main

    store.put("text", b"a,b\n1,2\n3\n")
    store.put("records", frame(b"no Example", b"b")[:-1])
    store.put("packed", gzip.compress(frame(b"a")))
    login = store.url.replace("://", "://me:SECRET@")
    options = {"storage_options": {"retry_seconds": 0}}
    features = {"a": fl.FixedLenFeature([], "int64")}
    uses = [
        lambda url: outcomes(fl.TFRecordDataset(url, keyed=True, **options), 3),
        lambda url: list(fl.TFRecordDataset(url, **options).parse_example(features)),
        lambda url: list(fl.TFRecordDataset(url, **options).ignore_errors().shard(2, 1)),
        lambda url: outcomes(fl.TFRecordDataset(url, keyed=True, **options).global_shuffle(0), 3),
        lambda url: outcomes(fl.CsvDataset(url, keyed=True, **options), 3),
        lambda url: list(fl.FixedLengthRecordDataset(url, 7, **options)),
        lambda url: [ds := fl.TextLineDataset(url, **options), ds.explain(), iter(ds).state_dict()],
        lambda url: outcomes(
            fl.read_keyed_batch_examples(url, 1, lambda _: fl.Dataset.range(1), **options), 1
        ),
        lambda url: fl.infer_features(url, **options),
        lambda url: fl.Dataset.load(url, **options),
        lambda url: fl.load_tfds(url, **options),
        lambda url: fl.checkpoint.open(url, **options),
        lambda url: fl.Iterator.load(url, **options),
        lambda url: fl.TFRecordWriter(url, **options).close(),
        *(
            lambda url, command=command: main(
                [*command.split(), url, "--storage-option=retry_seconds=0"]
            )
            for command in ("inspect", "inspect --json", "verify", "count --json", "head")
        ),
    ]
    store.fault = lambda request: fault
    caplog.set_level(logging.DEBUG, "feedline")
    for name in ("text", "records", "packed", "absent")[: 1 if fault else 4]:
        for number, use in enumerate(uses):
            try:
                shown = repr(use(spelling.format(url=store.url, login=login, name=name)))
            except Exception as error:
                shown = "".join(traceback.format_exception(error)) + repr(
                    getattr(error, "path", "")
                )
            shown += caplog.text + "".join(capsys.readouterr())
            assert "SECRET" not in shown, (name, number)


@on_stores("http")
def test_secrets_stay_out_of_caches_and_others_hands(store, tmp_path, cache_folder):
    store.put("a", frame(b"one", b"two"))
    url = store.url.replace("://", "://me:SECRET@") + "/a"
    assert len(list(fl.TFRecordDataset(url).global_shuffle(0).cache(tmp_path / "direct"))) == 2
    inner = fl.Dataset.range(1).flat_map(lambda _: fl.TFRecordDataset(url))
    assert len(list(inner.cache(tmp_path / "inner"))) == 2
    for path in [*tmp_path.rglob("*"), *cache_folder.rglob("*")]:
        assert path.is_dir() or b"SECRET" not in path.read_bytes()

    list(fl.Dataset.list_files(url).cache(tmp_path / "names"))
    assert [path.stat().st_mode & 0o777 for path in tmp_path.glob("names/*/")] == [0o700]

    with_options = fl.TFRecordDataset(f"{store.url}/a", storage_options={"headers": {"a": "b"}})
    plain, path = fl.TFRecordDataset(f"{store.url}/a"), tmp_path / "iterator"
    for dataset, is_private in [
        (plain, 0),
        (fl.TFRecordDataset(url), 1),
        (inner, 1),
        (with_options, 1),
    ]:
        path.touch()
        path.chmod(0o644)
        iter(dataset).save(path)
        assert path.stat().st_mode & 0o777 == (0o600 if is_private else 0o644)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("ftp://me:a/b c@d@host:21/x@8", "ftp://host:21/x@8"),
        ("https://token@host/a b?sig='x\"", "https://host/a b"),
        ("zip://a?.txt::https://host/b.zip?x", "zip://a?.txt::https://host/b.zip"),
        ("abfs://box@account/a?sv=1&sig=x", "abfs://box@account/a"),
        *[(url, url) for url in ("http://host:80/a@8", "http://[::1]/a@8", "zip://a::s3://b/c@8")],
        *[(path, path) for path in ("s3://b/part-?", "hf://datasets/a/b@v1/c", "a?b=c")],
    ],
)
def test_what_counts_as_a_secret(url, shown):
    assert redact_path(url) == shown
    assert redact(f"it's {url!r}, isn't it?").replace('"', "'") == f"it's {shown!r}, isn't it?"


def test_many_files_in_memory(tmp_path):
    paths = fl.Dataset.range(8).map(str).write_tfrecords(f"memory://{tmp_path.name}/t", 8)
    assert list(map(int, fl.TFRecordDataset(paths))) == list(range(8))


@on_stores("gs")
def test_options_under_the_protocols_name(store):
    store.put("a", b"line\n")
    assert list(fl.TextLineDataset("gs://data/a", storage_options={"gs": store.options})) == [
        b"line"
    ]


@on_stores("http")
@pytest.mark.parametrize(
    "later", [TEXT, TEXT + b"more\n", TEXT.upper()], ids=["touched", "grown", "new"]
)
def test_a_server_without_etags(store, later):
    def send(request, name, send=store.send):
        reply = _without_tag(send(request, name))
        reply.last_modified = store.generations[name]
        return reply

    store.send = send
    store.put("a", TEXT)
    iterator = iter(lines(store, "a"))
    seen = [next(iterator)]
    store.put("a", later)
    if later.startswith(TEXT):
        assert [*seen, *iterator] == LINES
    else:
        with pytest.raises(OSError, match="written over"):
            seen.extend(iterator)
        assert seen == LINES[: len(seen)]


@on_stores("http")
def test_a_remote_archive_that_is_replaced_during_a_pass(store):
    def put(data):
        with tarfile.open(fileobj=(stored := io.BytesIO()), mode="w") as archive:
            (member := tarfile.TarInfo("a")).size = len(data)
            archive.addfile(member, io.BytesIO(data))
        store.put("all.tar", stored.getvalue())

    put(TEXT)
    options = {"http": {"block_size": 1024}}
    iterator = iter(
        fl.TextLineDataset(f"tar://a::{store.url}/all.tar", None, RANGE, storage_options=options)
    )
    seen = [next(iterator)]
    put(TEXT.upper())
    with pytest.raises(OSError, match="another file"):
        seen.extend(iterator)
    assert seen == LINES[: len(seen)]


@on_stores("http")
def test_a_cached_copy_that_is_out_of_date(store, tmp_path):
    store.put("a", b"old1\nold2\n")
    options = {"simplecache": {"cache_storage": str(tmp_path)}}
    dataset = fl.TextLineDataset(f"simplecache::{store.url}/a", storage_options=options)
    assert list(dataset) == list(dataset) == [b"old1", b"old2"]
    store.put("a", b"shorter\n")
    with pytest.raises(OSError, match="its cached copy has 10"):
        list(dataset)
