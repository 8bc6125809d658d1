"""Each trainer in real processes, over gloo on loopback: killed, restarted, and on other ranks."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from common import ROOT

import feedline as fl

JOBS = ROOT / "tests" / "support" / "trainer_jobs.py"
TRAINERS = ["lightning", "accelerate", "transformers"]
PATIENCE = 200  # several processes import a framework at once


def launch(ranks, *arguments, cwd=None):
    """Each rank's exit status, output and errors. The variables are those that torchrun sets."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "TORCHELASTIC_RUN_ID": "test"}
    paths = [str(JOBS.parent), os.environ.get("PYTHONPATH")]
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            own = {**shared, "RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0} if ranks > 1 else {}
            own |= {"OMP_NUM_THREADS": 1, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                env=os.environ | {name: str(value) for name, value in own.items()},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                cwd=cwd,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        outputs = [process.communicate(timeout=PATIENCE) for process in processes]
    return [(each.returncode, *output) for each, output in zip(processes, outputs, strict=True)]


def outcomes(results):
    for status, _, errors in results:
        assert status == 0, errors
        assert "feedline/" not in errors  # where a warning of feedline's would come from
    return [json.loads(output.splitlines()[-1]) for _, output, _ in results]


def job(trainer, ranks, folder, kind, **options):
    return launch(
        ranks, JOBS, trainer, json.dumps({"folder": str(folder), "kind": kind, **options})
    )


def script(ranks, folder, code):
    ending = "import trainer_jobs\ntrainer_jobs.leave()\n"
    (folder / "script.py").write_text(textwrap.dedent(code) + ending)
    return outcomes(launch(ranks, "script.py", cwd=folder))


def global_batches(ranks):
    return [sum(step, []) for step in zip(*(rank["seen"] for rank in ranks), strict=True)]  # noqa: RUF017


@pytest.mark.parametrize("trainer", TRAINERS)
def test_two_ranks_that_are_killed_resume_exactly_on_two_or_on_one(tmp_path, trainer):
    whole = outcomes(job(trainer, 2, tmp_path / "whole", "no length"))
    steps = global_batches(whole)
    assert sorted(n for step in steps[:7] for n in step) == list(range(28))
    counted = [n for rank in whole for n in rank["validated"]]
    assert sorted(counted) == sorted([*range(9)] * (1 if trainer == "lightning" else 2))

    # It dies in the second epoch's fourth batch, so the third is in no checkpoint.
    killed = job(trainer, 2, tmp_path / "two", "no length", die_at=10)
    assert [status for status, _, _ in killed] == [-signal.SIGKILL] * 2
    subprocess.run(["cp", "-R", tmp_path / "two", tmp_path / "one"], check=True)

    resumed = outcomes(job(trainer, 2, tmp_path / "two", "no length"))
    assert global_batches(resumed) == steps[9:]
    assert [rank["weights"] for rank in resumed] == [rank["weights"] for rank in whole]

    [alone] = outcomes(job(trainer, 1, tmp_path / "one", "no length"))
    assert alone["seen"] == steps[9:]
    assert alone["weights"] == pytest.approx(whole[0]["weights"], rel=1e-4)
    if trainer == "transformers":
        assert alone["test_loss"] == pytest.approx(whole[0]["test_loss"], rel=1e-4)
        assert alone["validated"] == whole[0]["validated"]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_one_process_that_is_killed_after_an_epochs_last_batch_resumes_on_two(tmp_path, trainer):
    import trainer_jobs

    [(status, _, errors)] = job(trainer, 1, tmp_path, "length", die_at=7)
    assert status == -signal.SIGKILL, errors
    resumed = global_batches(outcomes(job(trainer, 2, tmp_path, "length")))
    epochs = [trainer_jobs.batches("length").iterator(epoch) for epoch in (1, 2)]
    expected = [batch["ids"].tolist() for epoch in epochs for batch in epoch]
    assert resumed == expected[: 14 if trainer == "accelerate" else 11]


def test_ranks_must_split_their_data_and_may_each_have_a_position(tmp_path):
    code = """
        import json, warnings, accelerate, pytest, torch, feedline as fl, trainer_jobs as jobs
        from feedline.huggingface import Trainer, prepare
        from feedline.lightning import DataModule

        accelerator = accelerate.Accelerator(cpu=True)
        rank, unsplit = accelerator.process_index, jobs.records("length").batch(2)
        cure = rf"not split between the 2 ranks.*sharded_batch\\(.*rank={rank}, world_size=2"
        with pytest.raises(ValueError, match=cure):
            prepare(accelerator, unsplit)
        with pytest.raises(ValueError, match=f"train_dataset is {cure}"):
            Trainer(jobs.Model(), jobs.transformers_arguments("."), train_dataset=unsplit).train()

        def shards():
            return fl.Dataset.range(40).filter(lambda n: n % 6 > 0).shard(2, rank).batch(2)

        first = prepare(accelerator, shards())
        steps = [(batch.tolist(), first.state_dict()) for _, batch in zip(range(3), first)]
        second = prepare(accelerator, shards())
        second.load_state_dict(steps[1][1])
        assert next(iter(second)).tolist() == steps[2][0]

        def parts():
            return fl.Dataset.range(40).part(2, rank).filter(lambda n: n % 6 > 0).batch(2)

        first, second = prepare(accelerator, parts()), prepare(accelerator, parts())
        given = [(batch.tolist(), first.state_dict()) for _, batch in zip(range(3), first)]
        second.load_state_dict(given[1][1])
        assert next(iter(second)).tolist() == given[2][0] == [[5, 7], [25, 26]][rank]
        with pytest.raises(ValueError, match=cure):
            prepare(accelerator, fl.Dataset.range(40).part(2, 1 - rank).batch(2))

        sources = {name: fl.Dataset.range(20).part(2, rank).repeat() for name in ("web", "code")}
        for mixed in (fl.Dataset.mix(sources, jobs.WEIGHTS).batch(6), jobs.mixed_lanes(rank, 2)):
            assert len(list(loader := prepare(accelerator, mixed.take(4)))) == 4
            assert jobs.elements_in(loader.progress()) == {"web": 18, "code": 6}
            assert jobs.elements_in(loader.progress(all_ranks=True)) == {"web": 36, "code": 12}

        plain = torch.utils.data.DataLoader(jobs.batches("length", rank, 2).to_torch(), None)
        with warnings.catch_warnings(record=True, action="always") as caught:
            list(accelerator.prepare(plain))
        assert rank or "loses most of its records" in str(caught[0].message)

        trainer = jobs.lightning_trainer(max_steps=1, devices=2, strategy="ddp")
        with pytest.raises(ValueError, match=f"DataModule's train is {cure}"):
            trainer.fit(jobs.lightning_module(), DataModule(unsplit))
        print(json.dumps(steps[1][1]))
    """
    states = script(2, tmp_path, code)
    assert states[0] == states[1]
    code = f"""
        import accelerate, pytest, feedline as fl, feedline.huggingface
        loader = fl.huggingface.prepare(accelerate.Accelerator(cpu=True), fl.Dataset.range(4))
        with pytest.raises(fl.StateError, match="on 1 process.*saved by 2.*sharded_batch"):
            loader.load_state_dict({states[0]!r})
        print(0)
    """
    script(1, tmp_path, code)


def test_torchs_distributed_checkpoint_loads_into_a_fresh_state_on_two_ranks(tmp_path):
    code = """
        import json, torch, torch.distributed.checkpoint as dcp, trainer_jobs as jobs

        torch.distributed.init_process_group("gloo")
        rank, checked = torch.distributed.get_rank(), 0
        for wrap in (iter, lambda dataset: dataset.to_torch()):
            for taken in (0, 3, 7):
                saved, fresh = (wrap(jobs.batches("no length", rank, 2)) for _ in range(2))
                steps = iter(saved)
                for _ in range(taken):
                    next(steps)
                dcp.save({"data": saved}, checkpoint_id=f"checkpoint-{checked}")
                dcp.load({"data": fresh}, checkpoint_id=f"checkpoint-{checked}")
                rest = [[batch["ids"].tolist() for batch in each] for each in (steps, fresh)]
                assert rest[0] == rest[1] and len(rest[0]) == 7 - taken
                checked += 1
        print(checked)
    """
    assert script(2, tmp_path, code) == [6, 6]


def test_an_evaluation_on_two_ranks_weighs_each_record_once(tmp_path):
    code = """
        import json, lightning, torch, transformers, feedline as fl, trainer_jobs as jobs
        from feedline.huggingface import Trainer
        from feedline.lightning import DataModule

        torch.manual_seed(0)
        config = transformers.LlamaConfig(vocab_size=16, hidden_size=64, num_hidden_layers=1)
        model, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(16, (9, 5))
        arguments = jobs.transformers_arguments(".")
        rows = fl.Dataset.from_tensor_slices({"input_ids": ids.numpy(), "labels": ids.numpy()})
        padded = rows.sharded_batch(4, arguments.process_index, 2, "pad")
        losses = [Trainer(model, arguments).evaluate(padded)["eval_loss"]]
        expected = model(ids, labels=ids).loss.item()

        class Module(lightning.LightningModule):
            def validation_step(self, element):
                batch, mask = element
                real = batch["labels"][mask]
                loss = model(real, labels=real).loss if len(real) else 0.0
                self.log("loss", loss, batch_size=float(len(real)), sync_dist=True)

        trainer = jobs.lightning_trainer(devices=2, strategy="ddp")
        losses.append(trainer.validate(Module(), DataModule(val=padded), verbose=False)[0]["loss"])
        print(json.dumps([losses, expected]))
    """
    for losses, expected in script(2, tmp_path, code):
        assert losses == pytest.approx([expected] * 2, rel=1e-5)


def test_each_trainer_deals_its_lanes_anew_on_three_ranks_and_with_other_weights(tmp_path):
    import trainer_jobs as jobs

    code = """
        import json, warnings, accelerate, torch, feedline as fl, trainer_jobs as jobs
        from feedline.huggingface import Trainer
        from feedline.trainers.ranks import Place
        from feedline.trainers.reader import Reader

        warnings.filterwarnings("error", ".*(from_lanes|position)")
        rank = accelerate.Accelerator(cpu=True).process_index
        ranks = torch.distributed.get_world_size()
        options = {"steps": 4}
        if ranks == 3:
            weights = {"web": 1, "code": 0, "math": 2}
            options = {"steps": 7, "weights": weights, "allow_changes": True}
        names = ["accelerate", "transformers", "lightning"]
        runs = {name: jobs.train_on_lanes(name, name, **options) for name in names}

        padded = jobs.finite_lanes([1, 8, 4], rank, ranks, size=6)
        predicted = Trainer(jobs.Model(), jobs.transformers_arguments(".")).predict(padded)
        assert sorted(predicted.predictions.tolist()) == list(range(13))

        if ranks == 3:  # the first two processes share a batch, as with tensor parallelism
            shared = Reader(jobs.mixed_lanes(rank // 2, 2), Place(rank // 2, 2), "data")
            following = [next(shared)["ids"].tolist() for _ in range(3)][2]
            assert jobs.elements_in(shared.progress(2, True)) == {"web": 20, "code": 4}
            shared.load(shared.state(2, False), False, "")
            assert next(shared)["ids"].tolist() == following
        print(json.dumps(runs))
    """
    two, three = script(2, tmp_path, code), script(3, tmp_path, code)
    weights = {"web": 1, "code": 0, "math": 2}
    first, second = iter(jobs.mixed_lanes()), iter(jobs.mixed_lanes(weights=weights))
    expected = [next(first)["ids"].tolist() for _ in range(4)]
    second.load_state_dict(first.state_dict(), allow_changes=True)
    expected += [next(second)["ids"].tolist() for _ in range(3)]
    for trainer in TRAINERS:
        before, after = ([rank[trainer] for rank in run] for run in (two, three))
        assert global_batches(before) + global_batches(after) == expected, trainer
        for rank in before:
            assert rank["progress"][-1] == [jobs.counts_in(rank["seen"]), {"web": 36, "code": 12}]
        for rank in after:
            in_all = [whole for _, whole in rank["progress"]]
            assert in_all == [jobs.counts_in(expected[:step]) for step in (5, 6, 7)], trainer


def test_torchs_distributed_checkpoint_deals_lanes_anew_and_suits_marks_of_any_form(tmp_path):
    code = """
        import itertools, json, warnings, pytest, torch, torch.distributed.checkpoint as dcp
        import feedline as fl, trainer_jobs as jobs
        from feedline.engine.cursors.sizing import block_sizes_from

        torch.distributed.init_process_group("gloo")
        rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        warnings.filterwarnings("error", "from_lanes")

        def lanes(rank, ranks, weights=None):
            return jobs.mixed_lanes(rank, ranks, weights).map(lambda batch: batch["ids"])

        def stream(rank, ranks):
            return fl.Dataset.range(400).filter(lambda n: n % 3 > 0).sharded_batch(6, rank, ranks)

        def steps(batches, count):
            return [batch.tolist() for batch in itertools.islice(batches, count)]

        given = {}
        for name, wrap in {"iterator": iter, "to_torch": fl.Dataset.to_torch}.items():
            data = {"lanes": wrap(lanes(rank, ranks)), "stream": wrap(stream(rank, ranks))}
            if ranks == 3:
                dcp.load(data, checkpoint_id=name)
            with block_sizes_from(itertools.repeat([1, 64, 1][rank]).__next__):
                given[name] = {key: steps(each, 5) for key, each in data.items()}
            if ranks == 2:
                given[name]["state"] = data["stream"].state_dict()
                dcp.save(data, checkpoint_id=name)
                continue
            changed = wrap(lanes(rank, ranks, {"web": 1, "math": 2}))
            with pytest.raises(fl.StateError, match="'math' is new.*allow_changes=True"):
                dcp.load({"lanes": changed}, checkpoint_id=name)
            states = {"lanes": changed.state_dict()}
            dcp.load(states, checkpoint_id=name)
            changed.load_state_dict(states["lanes"], allow_changes=True)
            given[name]["changed"] = steps(changed, 5)
        print(json.dumps(given))
    """
    import trainer_jobs as jobs

    two, three = script(2, tmp_path, code), script(3, tmp_path, code)
    first, changed = iter(jobs.mixed_lanes()), iter(jobs.mixed_lanes(weights={"web": 1, "math": 2}))
    lanes = [next(first)["ids"].tolist() for _ in range(5)]
    changed.load_state_dict(first.state_dict(), allow_changes=True)
    lanes += [next(first)["ids"].tolist() for _ in range(5)]
    after_change = [next(changed)["ids"].tolist() for _ in range(5)]
    for name in ("iterator", "to_torch"):

        def joined(key, *runs, name=name):
            each = [global_batches([{"seen": rank[name][key]} for rank in run]) for run in runs]
            return list(itertools.chain(*each))

        assert two[0][name]["state"] != two[1][name]["state"]
        assert joined("lanes", two, three) == lanes
        assert joined("changed", three) == after_change
        assert list(itertools.chain(*joined("stream", two, three))) == [
            n for n in range(90) if n % 3
        ]


def test_a_run_on_text_is_killed_on_two_ranks_and_goes_on_with_three_and_other_weights(tmp_path):
    # A token is 10 times its document's id, plus its place there. Each source has its thousand.
    firsts = {"web": 1000, "code": 2000, "math": 3000}
    for name, first in firsts.items():
        for file in range(3):
            ids = range(first + 20 * file, first + 20 * file + 20)
            lines = [" ".join(str(10 * n + at) for at in range(1 + n * n % 7)) for n in ids]
            (tmp_path / f"{name}-{file}.txt").write_text("\n".join(lines))
    code = """
        import json, warnings, numpy as np, torch, torch.distributed.checkpoint as dcp
        import feedline as fl, trainer_jobs as jobs

        torch.distributed.init_process_group("gloo")
        warnings.filterwarnings("error", "from_lanes")
        is_first = torch.distributed.get_world_size() == 2
        weights = {"web": 3, "code": 1} if is_first else {"web": 1, "code": 2, "math": 1}

        def lane(index):
            def corpus(name):
                lines = fl.TextLineDataset(f"{name}-*.txt").part(4, index).repeat()
                return lines.map(lambda line: np.array(line.split(), np.int64))

            return fl.Dataset.mix({name: corpus(name) for name in weights}, weights, len).pack(5)

        batches = fl.Dataset.from_lanes(lane, 4, 12).prefetch(4).to_torch()
        if not is_first:
            states = {"data": batches.state_dict()}
            dcp.load(states, checkpoint_id="checkpoint")
            batches.load_state_dict(states["data"], allow_changes=True)
        for step, batch in zip(range(1, 21), batches):
            print(json.dumps(batch["tokens"].tolist()), flush=True)
            if is_first and step == 7:
                dcp.save({"data": batches}, checkpoint_id="checkpoint")
            if is_first and step == 9:
                jobs.die()
        jobs.leave()
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(code))

    def run(ranks, status):
        results = launch(ranks, "script.py", cwd=tmp_path)
        assert [each[0] for each in results] == [status] * ranks, results
        lines = [[line for line in each[1].splitlines() if line[:2] == "[["] for each in results]
        return global_batches([{"seen": map(json.loads, own)} for own in lines])

    before, after = run(2, -signal.SIGKILL)[:7], run(3, 0)
    by_lane = np.reshape(before + after, (27, 4, 15)).swapaxes(0, 1).reshape(4, -1)
    for name, first in firsts.items():
        for index, tokens in enumerate(by_lane):
            own = tokens[tokens // 10_000 == first // 1000].tolist()
            lines = fl.TextLineDataset(tmp_path / f"{name}-*.txt").part(4, index)
            one_pass = [int(token) for line in lines for token in line.split()]
            assert len(own) > len(one_pass)
            assert own == list(itertools.islice(itertools.cycle(one_pass), len(own)))
    for steps, shares in [(before, [0.75, 0.25, 0]), (after, [0.25, 0.5, 0.25])]:
        counts = np.bincount(np.ravel(steps) // 10_000, minlength=4)[1:]
        assert counts / counts.sum() == pytest.approx(shares, abs=0.05)
