"""Reading and writing behind URLs."""

import gzip
import itertools
import threading
import zipfile

import flask
import fsspec
import numpy as np
import pytest
from common import PATIENCE, check_every_break, frame, outcomes, run_python, through_json, write
from tfds_by_hand import numbered, prepare, tensor
from werkzeug.serving import make_server

import feedline as fl

RANGE = 64 << 10
RECORDS = [b"%05d" % n * 200 for n in range(600)]
# Each is a file's contents, and its reader.
FORMATS = {
    "TFRecord": (frame(*RECORDS), fl.TFRecordDataset),
    "lines": (b"\n".join(RECORDS), fl.TextLineDataset),
    "fixed": (b"".join(RECORDS), lambda url, **kw: fl.FixedLengthRecordDataset(url, 1000, **kw)),
    "CSV": (
        b"".join(b"%s;1\n" % record for record in RECORDS),
        lambda url, **kw: fl.CsvDataset(url, ["", 0], **kw).map(lambda text, _: text),
    ),
}


@pytest.fixture(params=FORMATS)
def read(request, tmp_path, server):
    data, reader = FORMATS[request.param]
    url = "watched://" + write(tmp_path / "f", data)
    storage = {"server": server, "retry_seconds": 0.3}
    return lambda **options: reader(url, storage_options=storage, **options)


def test_reads_are_large(read, server):
    assert list(read()) == RECORDS
    assert len(server.requests) == 1


def test_ranges_cover_a_file_once(read, server):
    assert list(read(buffer_size=RANGE)) == RECORDS
    assert [start for start, _ in server.requests] == list(range(0, 600_000, RANGE))


def test_a_resume_fetches_only_from_its_mark(read, server):
    with read().iterator() as iterator:
        outcomes(iterator, 500)
        state = through_json(iterator.state_dict())
    server.requests.clear()
    resumed = iter(read())
    resumed.load_state_dict(state)
    assert list(resumed) == RECORDS[500:]
    [(start, _)] = server.requests
    assert start > 200_000


@pytest.mark.parametrize("failure", ["raises", "is short"])
def test_a_dropped_connection_is_retried_from_its_offset(read, server, failure):
    def answer(start, data):
        if start == 3 * RANGE and server.requests.count((start, start + RANGE)) < 3:
            if failure == "raises":
                raise ConnectionResetError("reset by peer")
            return data[:100]
        return data

    server.answer = answer
    assert list(read(buffer_size=RANGE)) == RECORDS
    assert server.requests.count((3 * RANGE, 4 * RANGE)) == 3


def test_retries_end_and_lose_nothing(read, server):
    def answer(start, data):
        if start == 3 * RANGE:
            raise TimeoutError("no reply")
        return data

    server.answer, seen = answer, []
    iterator = iter(read(buffer_size=RANGE).ignore_errors())
    with pytest.raises(OSError, match=rf"byte {3 * RANGE} of 'watched://.* attempts.*no reply"):
        seen.extend(iterator)
    assert server.requests.count((3 * RANGE, 4 * RANGE)) > 1

    server.answer = lambda start, data: data
    resumed = iter(read().ignore_errors())
    resumed.load_state_dict(iterator.state_dict())
    assert seen + list(resumed) == RECORDS


def test_a_refusal_is_not_retried(read, server):
    def answer(start, data):
        raise PermissionError("denied")

    server.answer = answer
    with pytest.raises(PermissionError, match=r"watched://.*storage_options"):
        list(read())
    assert len(server.requests) == 1


def test_a_global_shuffle_fetches_records_concurrently(tmp_path, server):
    path = write(tmp_path / "f", frame(*RECORDS))
    dataset = fl.TFRecordDataset("watched://" + path, storage_options={"server": server})
    shuffled = dataset.global_shuffle(seed=1).batch(16)
    expected = outcomes(fl.TFRecordDataset(path).global_shuffle(seed=1).batch(16))
    under_way, together = set(), threading.Event()

    def answer(start, data):
        if len(data) < 5000:
            under_way.add(start)
            if len(under_way) >= 8:
                together.set()
            assert together.wait(PATIENCE)
        return data

    server.answer = answer
    assert outcomes(shuffled) == expected
    assert together.is_set()


def test_a_file_inside_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/a.csv", "a,b\n1,x\n")
    assert list(fl.CsvDataset(f"zip://data/*.csv::{tmp_path}/all.zip")) == [{"a": 1, "b": b"x"}]


@pytest.mark.parametrize("member", ["a", "*"])
@pytest.mark.slow
def test_many_archives_need_few_descriptors(tmp_path, member):
    for number in range(200):
        with zipfile.ZipFile(tmp_path / f"{number}.zip", "w") as archive:
            archive.writestr("a", "line\n")
    job = """
        import resource, sys, feedline as fl
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        urls = [f"zip://{sys.argv[1]}::{sys.argv[2]}/{number}.zip" for number in range(200)]
        print(len(list(fl.TextLineDataset(urls, storage_options={"retry_seconds": 0}))))
    """
    assert run_python(job, member, tmp_path) == "200\n"


def test_an_unknown_protocol():
    with pytest.raises(ValueError, match="nosuch"):
        fl.TextLineDataset("nosuch://file")


@pytest.fixture
def site(tmp_path, server, monkeypatch):
    """Serves tmp_path on loopback. A name in `faults` is first answered with those statuses."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    app, faults = flask.Flask("site"), {}

    @app.get("/<name>")
    def send(name):
        if faults.get(name):
            flask.abort(faults[name].pop())
        return flask.send_from_directory(tmp_path, name)

    http = make_server("127.0.0.1", 0, app, threaded=True)
    thread = threading.Thread(target=http.serve_forever, args=[0.01])
    thread.start()
    yield f"http://127.0.0.1:{http.port}", faults
    http.shutdown()
    thread.join()


def test_a_failed_look_up_is_no_missing_file(site, tmp_path):
    url, faults = site
    prepare(tmp_path, {"x": tensor("bool")}, {"train": [[{"x": 1}]]})
    faults["features.json"] = [503] * 4
    assert fl.load_tfds(url).element_spec == {"x": fl.TensorSpec([], "bool")}
    faults["features.json"] = [403] * 2
    with pytest.raises(PermissionError, match="403"):
        fl.load_tfds(url)
    with pytest.raises(FileNotFoundError, match="No files match"):
        fl.TextLineDataset(f"{url}/absent")
    faults["toy-train.tfrecord@1"] = [403] * 2
    assert len(list(fl.TFRecordDataset(f"{url}/toy-train.tfrecord@1"))) == 1


def test_checkpoints_behind_a_query(site, tmp_path):
    url, faults = site
    for format in ("v1", "v2"):
        fl.checkpoint.save(tmp_path / format, {"step": 7}, format)
    faults["v1.index"] = [403] * 2
    for name in ("v1", "v2", "v2.index", "v2.data-00000-of-00001"):
        assert fl.checkpoint.load(f"{url}/{name}?download=true") == {"step": 7}


@pytest.mark.parametrize("cycle", [None, 2])
def test_a_url_that_is_signed_again_resumes(site, tmp_path, cycle):
    write(tmp_path / "f", b"a\nb\nc\n")
    signatures = itertools.count()

    def make():
        return fl.TextLineDataset(f"{site[0]}/f?sig={next(signatures)}/=", num_parallel_reads=cycle)

    assert len(check_every_break(make)) == 3
    first, other = (iter(fl.TextLineDataset(f"{site[0]}/f?id={n}")) for n in (1, 2))
    with pytest.raises(fl.StateError, match="another name"):
        other.load_state_dict(first.state_dict())


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.slow
def test_s3_files_are_read_and_resumed(s3, name):
    data, reader = FORMATS[name]
    files = {f"data/{name} [1]/a": data, f"data/{name} [1]/\u00e9": gzip.compress(data)}
    fsspec.filesystem("s3", **s3).pipe(files)

    def make():
        return reader(f"s3://data/{name} [1]/*", storage_options=s3)

    assert list(make()) == RECORDS * 2
    fl.testing.check_resume(lambda: make().shuffle(50, seed=1).batch(100), 12)


def test_s3_files_are_written_whole_and_shuffled(s3):
    records = [fl.serialize_example({"n": n}) for n in range(12)]
    for shard in range(2):
        url = f"s3://data/written/part-0000{shard}-of-00002"
        with fl.TFRecordWriter(url, storage_options=s3) as writer:
            for record in records[6 * shard :][:6]:
                writer.write(record)
            with pytest.raises(FileNotFoundError, match="No files match"):
                fl.TFRecordDataset(url, storage_options=s3)

    def make():
        return fl.TFRecordDataset("s3://data/written/part@2", storage_options=s3)

    assert list(make()) == records
    assert sorted(make().global_shuffle(seed=1)) == records
    check_every_break(lambda: make().global_shuffle(seed=1).batch(5))

    pattern = "s3://data/written/*"
    features = fl.infer_features(pattern, storage_options=s3)
    [batch] = fl.read_batch_record_features(pattern, 20, features, True, 1, storage_options=s3)
    assert np.sort(batch["n"]).tolist() == list(range(12))
    listed = fl.Dataset.list_files(pattern, shuffle=False, storage_options=s3)
    assert list(fl.TFRecordDataset(listed, storage_options=s3)) == records


def test_a_folders_marker_is_no_file(s3):
    system = fsspec.filesystem("s3", **s3)
    for key in ("marked/", "marked/in/", "marked/in/f"):
        system.call_s3("put_object", Bucket="data", Key=key, Body=b"a" * (key[-1] == "f"))
    assert list(fl.TextLineDataset("s3://data/marked/**", storage_options=s3)) == [b"a"]


def test_a_changed_s3_file_refuses_a_state(s3):
    system = fsspec.filesystem("s3", **s3)
    system.pipe("data/changed", b"a\nb\n")
    iterator = iter(fl.TextLineDataset("s3://data/changed", storage_options=s3))
    next(iterator)
    state = iterator.state_dict()
    assert "dummy" not in str(state)
    system.pipe("data/changed", b"longer\nb\n")
    with pytest.raises(fl.StateError):
        iter(fl.TextLineDataset("s3://data/changed", storage_options=s3)).load_state_dict(state)


def test_a_tfds_folder_on_s3(s3, tmp_path):
    fsspec.filesystem("s3", **s3).put(str(numbered(tmp_path)), "data/toy/1.0.0", recursive=True)
    dataset = fl.load_tfds("s3://data/toy", "train[2:]", storage_options=s3)
    assert [element["n"] for element in dataset] == list(range(2, 10))
    with pytest.raises(IsADirectoryError, match="is a folder"):
        fl.TFRecordDataset("s3://data/toy", storage_options=s3)


@pytest.mark.parametrize("store", ["s3", "memory"])
def test_saving_to_a_url(s3, store, tmp_path):
    url, options = (
        f"{store}://data/{tmp_path.name} [1]",
        {"storage_options": s3 if store == "s3" else {}},
    )
    numbers = fl.Dataset.range(6)
    numbers.map(str).save(f"{url}/d", "GZIP", **options)
    with pytest.raises(FileExistsError):
        numbers.save(f"{url}/d", **options)
    loaded = fl.Dataset.load(f"{url}/d", **options).map(int)
    loaded.save(f"{url}/d", shard_func=lambda n: n % 2, overwrite=True, **options)
    files = fsspec.filesystem(store, **options["storage_options"])
    assert len(files.find(f"{url}/d")) == 5

    iterator = iter(fl.Dataset.load(f"{url}/d", **options).cache(f"{url}/c", **options))
    assert next(iterator) == 0
    iterator.save(f"{url}/iterator", **options)
    assert list(fl.Iterator.load(f"{url}/iterator", **options)) == list(iterator) == [1, 2, 3, 4, 5]
    assert len(fl.Dataset.load(f"{url}/c", **options)) == 6

    files.rm_file(next(path for path in files.find(f"{url}/d") if path.endswith("feedline.json")))
    assert list(fl.Dataset.load(f"{url}/d", **options)) == list(
        numbers
    )  # as TensorFlow's is listed
    paths = numbers.map(str).write_tfrecords(f"{url}/t", 2, **options)
    assert b"".join(fl.TFRecordDataset(paths, **options)) == b"024135"
