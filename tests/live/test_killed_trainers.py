"""Each trainer in real processes, over gloo on loopback: killed, restarted, and on other ranks."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap

import pytest
from common import ROOT

JOBS = ROOT / "tests" / "support" / "trainer_jobs.py"
TRAINERS = ["lightning", "accelerate", "transformers"]
PATIENCE = 200  # several processes import a framework at once


def launch(ranks, *arguments, cwd=None):
    """Each rank's exit status, output and errors. The variables are those that torchrun sets."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "TORCHELASTIC_RUN_ID": "test"}
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            own = {**shared, "RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0} if ranks > 1 else {}
            own |= {"OMP_NUM_THREADS": 1, "PYTHONPATH": JOBS.parent}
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
