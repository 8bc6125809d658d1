"""Small training jobs in each trainer, which tests call, and also run as processes to kill them.

A job returns the ids of the batches that it trained on, and its final weights.
"""

import atexit
import collections
import contextlib
import itertools
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch

import feedline as fl

RECORDS, BATCH = 28, 4  # so an epoch's 7 batches do not fill their last accumulation of 2 or 3


def example(n):
    return {"ids": n, "x": np.float32([n % 3, n % 5, n / RECORDS]), "labels": np.float32(n % 4)}


def records(kind, count=RECORDS):
    rows = fl.Dataset.range(count)
    rows = rows if kind == "length" else rows.filter(lambda n: True)
    rows = rows.shuffle(count, seed=0).map(example)
    return rows.repeat() if kind == "endless" else rows


SOURCES = {"web": 0, "code": 1000, "math": 2000}  # each source's first id
WEIGHTS = {"web": 3, "code": 1}


def mixed_lanes(rank=0, world_size=1, weights=None, size=12):
    """Endless batches of four lanes, which cannot skip without a warning."""
    weights = weights or WEIGHTS

    def lane(index):
        def source(first):
            return (
                fl.Dataset.range(first, first + 1000).part(4, index).repeat().filter(lambda n: True)
            )

        sources = {name: source(SOURCES[name]) for name in weights}
        return fl.Dataset.mix(sources, weights).map(example)

    return fl.Dataset.from_lanes(lane, 4, size, rank, world_size).prefetch(2)


def counts_in(seen):
    """How many ids of each source these batches hold."""
    names = {first: name for name, first in SOURCES.items()}
    return dict(collections.Counter(names[n // 1000 * 1000] for ids in seen for n in ids))


def elements_in(progress):
    return {name: each["elements"] for name, each in progress.items() if each["elements"]}


def finite_lanes(lengths, rank=0, world_size=1, remainder="pad", size=4):
    """Lanes of these lengths, whose ids are 0, 1, 2 and so on between them."""

    def lane(index):
        return fl.Dataset.range(sum(lengths[:index]), sum(lengths[: index + 1])).map(example)

    return fl.Dataset.from_lanes(lane, len(lengths), size, rank, world_size, remainder)


def batches(kind, rank=0, world_size=1):
    if kind == "lanes":
        return finite_lanes([RECORDS // 2] * 2, rank, world_size, "drop").prefetch(2)
    return records(kind).sharded_batch(BATCH, rank, world_size).prefetch(2)


class Model(torch.nn.Module):
    def __init__(self, die_at=None):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor([0.1, -0.2, 0.3]))
        self.seen, self.die_at = [], die_at

    def forward(self, ids, x, labels):
        if self.training:
            if len(self.seen) == self.die_at:
                die()
            self.seen.append(ids.tolist())
        guesses = x @ self.weights
        return {"loss": ((guesses - labels) ** 2).mean(), "ids": ids}

    def outcome(self):
        return {"seen": self.seen, "weights": self.weights.tolist()}


def die():
    if torch.distributed.is_initialized():
        torch.distributed.barrier()  # so that the other rank has written its part of a checkpoint
    os.kill(os.getpid(), signal.SIGKILL)


def leave():
    """Ends a rank that has succeeded: runs the exit handlers, but does not finalize Python.

    gloo's threads may still be freeing the last collective's tensors, and one that asks for the GIL
    while Python is finalized aborts the process (https://github.com/pytorch/pytorch/pull/179291).
    """
    if torch.distributed.is_initialized():
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def optimizer_for(model):
    return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def lightning_module(die_at=None):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.epochs, self.validated = Model(die_at), [], []

        def training_step(self, batch, index):
            self.epochs.append((self.current_epoch, index))
            return self.model(**batch)["loss"]

        def validation_step(self, element):
            batch, mask = element
            self.validated += batch["ids"][mask].tolist()

        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches  # which sets the loader up early
            optimizer = optimizer_for(self)
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    return Module()


def lightning_trainer(**options):
    import lightning

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", **quiet, **options)


def validation(rank=0, world_size=1):
    return records("no length", 9).sharded_batch(BATCH, rank, world_size, remainder="pad")


def lightning_job(folder, kind, die_at=None):
    from lightning.pytorch.callbacks import ModelCheckpoint

    from feedline.lightning import DataModule

    ranks = int(os.environ.get("WORLD_SIZE", 1))
    module = lightning_module(die_at)
    trainer = lightning_trainer(
        max_steps=10,
        accumulate_grad_batches=2,
        callbacks=[ModelCheckpoint(folder, "latest", every_n_train_steps=1)],
        **({"devices": ranks, "strategy": "ddp"} if ranks > 1 else {}),
    )
    data = DataModule(lambda *place: batches(kind, *place), validation)
    latest = Path(folder, "latest.ckpt")
    trainer.fit(module, data, ckpt_path=latest if latest.exists() else None)
    module.validated.clear()
    trainer.validate(module, data, verbose=False)
    return {**module.model.outcome(), "validated": module.validated}


def accelerate_job(folder, kind, die_at=None, accumulation=2, resume=None, names_epochs=False):
    from accelerate import Accelerator

    from feedline.huggingface import prepare

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=accumulation)
    place = accelerator.process_index, accelerator.num_processes
    loader = prepare(accelerator, batches(kind, *place))
    held_out = prepare(accelerator, validation(*place))
    bare = Model(die_at)
    model, optimizer = accelerator.prepare(bare, optimizer_for(bare))
    if resume := resume or max(Path(folder).glob("after-*"), default=None):
        accelerator.load_state(resume)
    count = int(resume.name.split("-")[1]) if resume else 0
    for epoch in range(loader.epoch, 1 if kind == "endless" else 3):
        if names_epochs:
            loader.set_epoch(epoch)
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch)["loss"])
                optimizer.step()
                optimizer.zero_grad()
            count += 1
            if count == 24:
                break
            if accelerator.sync_gradients:
                accelerator.save_state(f"{folder}/after-{count:02}")
        else:
            accelerator.save_state(f"{folder}/after-{count:02}-and-the-end")
    validated = [accelerator.gather_for_metrics(batch["ids"]) for batch, _ in held_out]
    return {**bare.outcome(), "validated": torch.cat(validated).tolist()}


def transformers_arguments(folder, **options):
    import transformers

    fixed = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}
    ranks = {"ddp_backend": "gloo"} if "WORLD_SIZE" in os.environ else {}
    return transformers.TrainingArguments(str(folder), **fixed, **ranks, **options)


def transformers_job(folder, kind, die_at=None, resume=None, **options):
    from feedline.huggingface import Trainer

    defaults = {
        "max_steps": 10,
        "gradient_accumulation_steps": 2,
        "save_steps": 1,
        "learning_rate": 0.01,
    }
    arguments = transformers_arguments(folder, **defaults | options)
    place = arguments.process_index, arguments.world_size
    model = Model(die_at)
    trainer = Trainer(model, arguments, train_dataset=batches(kind, *place))
    trainer.train(resume or any(Path(folder).glob("checkpoint-*")))
    predicted = trainer.predict(validation(*place))
    return {**model.outcome(), "validated": predicted.predictions.tolist(), **predicted.metrics}


def train_on_lanes(trainer, folder, steps, allow_changes=False, **pipeline):
    """Trains on `mixed_lanes` up to a step, from the folder's checkpoint, and saves the next.

    Returns the batches, and after each one this rank's progress and the whole job's.
    """
    folder, progress = Path(folder), []

    def note(adapter):
        progress.append([elements_in(adapter.progress(all_ranks)) for all_ranks in (False, True)])

    def build(*place):
        return mixed_lanes(*place, **pipeline)

    model = globals()[f"_{trainer}_on_lanes"](folder, build, steps, allow_changes, note)
    return {"seen": model.seen, "progress": progress}


def _lightning_on_lanes(folder, build, steps, allow_changes, note):
    import lightning

    from feedline.lightning import DataModule

    ranks = int(os.environ.get("WORLD_SIZE", 1))
    module, data = lightning_module(), DataModule(build, allow_changes=allow_changes)
    trainer = lightning_trainer(
        max_steps=steps,
        enable_checkpointing=False,
        callbacks=lightning.pytorch.callbacks.LambdaCallback(
            on_train_batch_end=lambda *_: note(data)
        ),
        **({"devices": ranks, "strategy": "ddp"} if ranks > 1 else {}),
    )
    latest = folder / "latest.ckpt"
    trainer.fit(module, data, ckpt_path=latest if latest.exists() else None)
    trainer.save_checkpoint(latest)
    return module.model


def _accelerate_on_lanes(folder, build, steps, allow_changes, note):
    from accelerate import Accelerator

    from feedline.huggingface import prepare

    accelerator, model = Accelerator(cpu=True), Model()
    dataset = build(accelerator.process_index, accelerator.num_processes)
    loader = prepare(accelerator, dataset, allow_changes=allow_changes)
    if latest := max(folder.glob("after-*"), default=None):
        accelerator.load_state(latest)
    for batch in itertools.islice(loader, steps - (int(latest.name[-2:]) if latest else 0)):
        model(**batch)
        note(loader)
    accelerator.save_state(folder / f"after-{steps:02}")
    accelerator.wait_for_everyone()
    return model


def _transformers_on_lanes(folder, build, steps, allow_changes, note):
    import transformers

    from feedline.huggingface import Trainer

    class Note(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            note(trainer)

    arguments = transformers_arguments(folder, max_steps=steps)
    dataset, model = build(arguments.process_index, arguments.world_size), Model()
    trainer = Trainer(
        model, arguments, train_dataset=dataset, callbacks=[Note()], allow_changes=allow_changes
    )
    trainer.train(any(folder.glob("checkpoint-*")))
    return model


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        outcome = globals()[f"{sys.argv[1]}_job"](**json.loads(sys.argv[2]))
    print(json.dumps(outcome))
    leave()
