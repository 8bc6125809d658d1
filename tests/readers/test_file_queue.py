"""`FileQueue`, and the readers on it."""

import contextlib
import json
import os
import pickle
import sqlite3
from pathlib import Path

import pytest
from common import run_python, start_python, through_json, values, write

import feedline as fl
from feedline.engine.cursors.sizing import block_sizes_from


def lines(folder, files, each):
    for part in range(files):
        numbers = range(part * each + 1, (part + 1) * each + 1)
        write(folder / f"{part:02}.txt", b"".join(b"%d\n" % n for n in numbers))
    return str(folder / "*.txt")


def numbers_of(queue, worker=None):
    return fl.TextLineDataset(queue.dataset(worker)).map(int)


def parts(paths):
    return [int(Path(os.fsdecode(path)).stem) for path in paths]


@pytest.fixture
def queue(tmp_path):
    return fl.FileQueue(tmp_path / "queue", lines(tmp_path, 6, 3))


def test_files_are_claimed_when_needed_and_by_one_worker(queue):
    first, second = iter(queue.dataset("a")), iter(queue.dataset("b"))
    assert queue.workers() == []
    assert parts([next(first), next(first), next(second), next(first)]) == [0, 1, 2, 3]
    assert (parts(second), parts(first), queue.workers()) == ([4, 5], [], ["a", "b"])


def test_claims_replay_and_none_left_does_too(queue):
    assert parts(queue.dataset("a").take(2)) == [0, 1]
    assert parts(queue.dataset(7)) == [2, 3, 4, 5]
    assert parts(queue.release("a")) == [0, 1]
    assert parts(queue.dataset("7")) == [2, 3, 4, 5]
    assert parts(queue.dataset("c")) == [0, 1]


def test_each_unnamed_iterator_is_a_new_worker_even_in_a_copy(queue):
    dataset = queue.dataset()
    copy, first = pickle.loads(pickle.dumps(dataset)), iter(dataset)
    state = through_json(first.state_dict())
    assert parts([next(first), next(iter(copy)), next(iter(dataset)), next(first)]) == [0, 1, 2, 3]
    restarted = iter(queue.dataset())
    restarted.load_state_dict(state)
    assert parts(restarted) == [0, 3, 4, 5]


@pytest.mark.parametrize("seed", [3, None])
def test_each_epoch_has_its_own_order_which_all_openers_share(tmp_path, seed):
    arguments = tmp_path / "new" / "queue", lines(tmp_path, 12, 1), 3, True, seed
    order = parts(fl.FileQueue(*arguments).dataset("a"))
    epochs = [order[at : at + 12] for at in (0, 12, 24)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(12))] * 3
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert parts(fl.FileQueue(*arguments).dataset("a")) == order
    assert parts(fl.FileQueue(*arguments).dataset("b")) == []


def test_an_endless_queue(tmp_path):
    queue = fl.FileQueue(tmp_path / "queue", lines(tmp_path, 2, 1), None)
    assert parts(queue.dataset().take(5)) == [0, 1, 0, 1, 0]


def test_finding_a_spec_claims_nothing(queue):
    assert numbers_of(queue).element_spec == fl.TensorSpec([], "int64")
    assert queue.workers() == []


def test_a_worker_resumes(queue):
    fl.testing.check_resume(lambda: numbers_of(queue, "a").shuffle(4, 0).batch(2).prefetch(2), 9)


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    "pipeline",
    [
        lambda paths: fl.TextLineDataset(paths).batch(4),
        lambda paths: (
            fl.TextLineDataset(paths, num_parallel_reads=2).shuffle(5).batch(4).prefetch(9)
        ),
        lambda paths: fl.TextLineDataset(paths).take(7).batch(4),
        lambda paths: fl.Dataset.from_tensors(b"1").concatenate(fl.TextLineDataset(paths)).batch(1),
    ],
)
def test_releasing_at_any_state_loses_nothing(tmp_path, pipeline, is_named):
    pattern = lines(tmp_path, 6, 3)
    for steps in range(7):
        queue = fl.FileQueue(tmp_path / f"queue-{steps}", pattern)
        with iter(pipeline(queue.dataset("a" if is_named else None))) as iterator:
            seen = {int(line) for batch in values(iterator, steps) for line in batch}
            state = through_json(iterator.state_dict())
            values(iterator, 2)
        [name] = queue.workers()
        queue.release(name, state)
        assert seen | set(values(numbers_of(queue))) == set(range(1, 19))


@block_sizes_from(lambda: 1)  # a larger block has an older mark
def test_releasing_keeps_the_files_that_were_finished(queue):
    iterator = iter(numbers_of(queue, "a"))
    values(iterator, 7)
    state = iterator.state_dict()
    values(iterator, 4)
    assert parts(queue.release("a", state)) == [2, 3]
    assert queue.release("a", state) == []
    assert parts(queue.dataset("b")) == [2, 3, 4, 5]
    assert parts(queue.release("a")) == [0, 1]
    with pytest.raises(fl.StateError, match="'a' was released"):
        list(iterator)


def test_releasing_a_worker_that_has_ended_hands_back_nothing(queue):
    iterator = iter(numbers_of(queue, "a").shuffle(5).batch(4))
    list(iterator)
    assert queue.release("a", iterator.state_dict()) == []


def test_releasing_checks_the_state(queue, tmp_path, caplog):
    other = fl.FileQueue(tmp_path / "other", tmp_path / "*.txt")
    for dataset, said in [
        (queue.dataset("b"), "not that of worker 'a'"),
        (queue.dataset(), "not that of worker 'a'"),
        (other.dataset("a"), "not from a pipeline that reads this queue"),
    ]:
        with pytest.raises(fl.StateError, match=said):
            queue.release("a", iter(dataset).state_dict())
    assert queue.release("nobody") == []
    assert "no claim of a worker 'nobody'" in caplog.text


def test_other_files_or_settings_are_refused(queue, tmp_path):
    path, pattern = tmp_path / "queue", tmp_path / "*.txt"
    for arguments, said in [
        ((pattern, 2), "num_epochs=1, not 2"),
        ((pattern, 1, True), "shuffle=False, not True"),
        ((pattern, 1, False, 0), "seed=None, not 0"),
        ((tmp_path / "00.txt",), "6 files, not 1"),
        ((sorted(tmp_path.glob("*.txt"), reverse=True),), "other names"),
    ]:
        with pytest.raises(ValueError, match=said):
            fl.FileQueue(path, *arguments)
    write(tmp_path / "00.txt", b"")
    with pytest.raises(ValueError, match="other sizes"):
        fl.FileQueue(path, pattern)


def test_a_state_needs_its_own_queue(queue, tmp_path):
    path = tmp_path / "queue"
    early, iterator = path.read_bytes(), iter(queue.dataset("a"))
    values(iterator, 3)
    state = iterator.state_dict()
    path.write_bytes(early)
    with pytest.raises(fl.StateError, match="older than the state"):
        next(iterator)
    path.unlink()
    with pytest.raises(OSError, match="cannot use the queue"):
        list(queue.dataset("b").ignore_errors())
    new = fl.FileQueue(path, tmp_path / "*.txt")
    with pytest.raises(fl.StateError, match="another queue"):
        iter(new.dataset("a")).load_state_dict(state)
    with pytest.raises(fl.StateError, match="made anew"):
        list(queue.dataset("a"))


def test_a_file_that_is_no_queue_is_left_alone(tmp_path):
    pattern = lines(tmp_path, 1, 500)
    with contextlib.closing(sqlite3.connect(tmp_path / "theirs")) as database:
        database.execute("CREATE TABLE notes (text)")
    for path in (tmp_path / "00.txt", tmp_path / "theirs"):
        before = path.read_bytes()
        with pytest.raises(fl.DataLossError, match="another kind of file"):
            fl.FileQueue(path, pattern)
        assert path.read_bytes() == before
    with pytest.raises(ValueError, match="a file on a disk"):
        fl.FileQueue("memory://queue", pattern)


def test_a_later_format_is_refused(queue, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "queue")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(fl.StateError, match="Upgrade feedline"):
        fl.FileQueue(tmp_path / "queue", tmp_path / "*.txt")


def test_splitting_twice_is_refused(queue):
    for split in (lambda d: d.shard(2, 0), lambda d: d.sharded_batch(2, 0, 2)):
        with pytest.raises(ValueError, match="has split the files already"):
            split(numbers_of(queue, "a"))


@pytest.mark.parametrize("names", ["ab", [None, None]], ids=str)
def test_workers_never_share_a_random_maps_draws(queue, names):
    def draws(name):
        return numbers_of(queue, name).random_map(lambda _, rng: rng.random(), 0).take(3)

    assert len({draw for name in names for draw in draws(name)}) == 6
    fl.testing.check_resume(lambda: draws("c"))


def test_unnamed_workers_cannot_share_a_cache(queue, tmp_path):
    with pytest.raises(ValueError, match="cannot share a cache"):
        numbers_of(queue).cache(tmp_path / "cache")


WORKER = """
    import json, sys, feedline as fl
    queue = fl.FileQueue(sys.argv[1], sys.argv[2], num_epochs=2, shuffle=True)
    records = fl.TextLineDataset(queue.dataset(sys.argv[3]), num_parallel_reads=2)
    iterator = iter(records.shuffle(10).map(int).batch(4).prefetch(3))
    if state := json.loads(sys.argv[4]):
        iterator.load_state_dict(state)
    for batch in iterator:
        print(json.dumps([batch.tolist(), iterator.state_dict()]), flush=True)
        sys.stdin.readline()
"""


def test_four_processes_drain_a_queue_while_one_is_killed_and_restarted(tmp_path):
    pattern, seen = lines(tmp_path, 40, 11), []
    with contextlib.ExitStack() as stack:

        def start(name, state=None):
            process = start_python(WORKER, tmp_path / "queue", pattern, name, json.dumps(state))
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        workers = [start(name) for name in "abcd"]
        for _ in range(5):
            for worker in workers:
                batch, state = json.loads(worker.stdout.readline())
                seen += batch
                print(file=worker.stdin, flush=True)
        workers[-1].stdout.readline()  # a batch that it never saves
        workers.pop().kill()
        workers.append(start("d", state))
        for worker in workers:
            worker.stdin.close()
        for worker in workers:
            seen += [n for line in worker.stdout for n in json.loads(line)[0]]
            assert (worker.wait(), worker.stderr.read()) == (0, "")
    assert sorted(seen) == sorted([*range(1, 441)] * 2)


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("kind", ["examples", "features", "filtered"])
def test_the_readers_claim_nothing_ahead(tmp_path, kind, on_disk):
    for n in range(1, 10):
        example = {"features": {"feature": {"n": {"int64List": {"value": [n]}}}}}
        write(tmp_path / f"{n}.json", json.dumps(example).encode())
    common = {
        "randomize_input": False,
        "num_epochs": 1,
        "queue": (on_disk and tmp_path / "q") or None,
    }

    def worker():
        if kind == "features":
            return fl.read_keyed_batch_features_shared_queue(
                tmp_path / "*.json",
                1,
                {"n": fl.FixedLenFeature([], "int64")},
                fl.TextLineReader,
                parse_fn=fl.decode_json_example,
                reader_num_threads=3,
                **common,
            )
        more = {"filter_fn": lambda keys, _: keys != b"", "read_batch_size": 5, "num_threads": 3}
        return fl.read_keyed_batch_examples_shared_queue(
            tmp_path / "*.json",
            1,
            fl.TextLineReader,
            **common,
            **(more if kind != "examples" else {}),
        )

    first, second = iter(worker()), iter(worker())
    keys = [next(each)[0].item() for each in (first, first, second, first, first, first, second)]
    assert keys == [b"%s/%d.json:1" % (bytes(tmp_path), n) for n in range(1, 8)]


def test_a_reader_does_not_complete_a_batch_that_nobody_asked_for(tmp_path):
    arguments = lines(tmp_path, 4, 21), 2, fl.TextLineReader, False, 1
    first = iter(fl.read_keyed_batch_examples_shared_queue(*arguments))
    values(first, 10)
    assert next(iter(fl.read_keyed_batch_examples_shared_queue(*arguments)))[1][0] == b"22"


def test_shuffling_readers_share_each_epoch_and_resume(tmp_path):
    pattern = lines(tmp_path, 30, 4)

    def reader(worker):
        return fl.read_keyed_batch_examples_shared_queue(
            pattern,
            3,
            fl.TextLineReader,
            True,
            2,
            5,
            parse_fn=int,
            queue=tmp_path / "q",
            worker=worker,
        ).map(lambda _, numbers: numbers)

    with iter(reader("a")) as first:
        seen, state = values(first, 2), first.state_dict()
    seen += values(reader("b"))
    first = iter(reader("a"))
    first.load_state_dict(state)
    assert sorted(n for batch in seen + values(first) for n in batch) == sorted(
        [*range(1, 121)] * 2
    )


def test_the_default_queue_is_for_one_name_and_one_process(tmp_path):
    pattern = lines(tmp_path, 2, 1)

    def reader(name):
        return fl.read_keyed_batch_examples_shared_queue(
            pattern, 1, fl.TextLineReader, False, 1, name=name
        )

    assert [len(list(reader(name))) for name in "aab"] == [2, 0, 2]
    code = """
        import pickle, sys, feedline as fl
        try:
            list(pickle.loads(bytes.fromhex(sys.argv[1])))
        except fl.StateError as error:
            print(error)
    """
    assert "pass queue= a path" in run_python(code, pickle.dumps(reader("c")).hex())


def test_a_fork_during_a_claim_leaves_the_child_free_to_claim(tmp_path):
    job = """
        import os, sys, threading, warnings, feedline as fl
        from feedline.formats import claim_log

        warnings.simplefilter("ignore")
        claim_log._PATIENCE_SECONDS = 2
        queue = fl.FileQueue(sys.argv[1], sys.argv[2])
        inside, forking, parent = threading.Event(), threading.Event(), os.getpid()
        os.register_at_fork(before=forking.set)

        def slowly(database, take=claim_log._next_ticket):
            if os.getpid() == parent:
                inside.set()
                forking.wait()
            return take(database)

        claim_log._next_ticket = slowly
        threading.Thread(target=lambda: next(iter(queue.dataset("parent")))).start()
        inside.wait()
        if not os.fork():
            print(len(list(queue.dataset("child"))), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(job, tmp_path / "queue", lines(tmp_path, 3, 1)) == "2\n"
