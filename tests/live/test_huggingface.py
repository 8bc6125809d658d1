"""`feedline.huggingface` in one process. `test_killed_trainers.py` has several."""

import itertools
import json
import warnings
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState
from common import FIXTURES
from trainer_jobs import (
    Model,
    accelerate_job,
    batches,
    counts_in,
    elements_in,
    example,
    finite_lanes,
    mixed_lanes,
    records,
    train_on_lanes,
    transformers_arguments,
    transformers_job,
    validation,
)

import feedline as fl
from feedline.huggingface import Trainer, prepare

pytestmark = pytest.mark.filterwarnings("error")
KINDS = ["length", "no length", "endless"]


@pytest.fixture(autouse=True)
def fresh_accelerate():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def ids_in(batches):
    return [batch["ids"].tolist() for batch in batches]


def unbroken(kind, count):
    epochs = [batches(kind).take(count).iterator(epoch) for epoch in range(4)]
    return [ids for epoch in epochs for ids in ids_in(epoch)][:count]


@pytest.mark.parametrize("names_epochs", [False, True])
@pytest.mark.parametrize("accumulation", [1, 3])
@pytest.mark.parametrize("kind", [*KINDS, "lanes"])
def test_each_of_accelerates_states_resumes_exactly(tmp_path, kind, accumulation, names_epochs):
    options = {"kind": kind, "accumulation": accumulation, "names_epochs": names_epochs}
    whole = accelerate_job(tmp_path / "whole", **options)
    assert whole["seen"] == unbroken(kind, 24 if kind == "endless" else 21)
    assert sorted(whole["validated"]) == list(range(9))
    saved = sorted((tmp_path / "whole").iterdir())
    assert kind == "endless" or {"after-07", "after-07-and-the-end"} <= {p.name for p in saved}
    for state in saved:
        resumed = accelerate_job(tmp_path / "rest", resume=state, **options)
        assert resumed["seen"] == whole["seen"][int(state.name.split("-")[1]) :], state
        assert resumed["weights"] == whole["weights"], state


def test_an_endless_loader_goes_on_after_a_break_and_a_finite_one_starts_the_next_epoch():
    endless, finite = (prepare(Accelerator(cpu=True), records(k).batch(4)) for k in KINDS[:0:-1])
    assert ids_in(next(iter(endless)) for _ in range(9)) == unbroken("endless", 9)
    assert ids_in(next(iter(finite)) for _ in range(3)) == unbroken("no length", 21)[::7]


def test_set_epoch_warns_if_it_discards_what_a_state_has_left():
    accelerator = Accelerator(cpu=True)
    first, second = (prepare(accelerator, batches("no length")) for _ in range(2))
    states = [first.state_dict() for _ in first]
    second.load_state_dict(states[-1])
    second.set_epoch(1)
    second.load_state_dict(states[-2])
    with pytest.warns(UserWarning, match=r"set_epoch\(1\) discards.*resumes epoch 0"):
        second.set_epoch(1)
    assert ids_in(second) == unbroken("no length", 14)[7:]


def test_batches_are_put_on_the_accelerators_device(monkeypatch):
    monkeypatch.setattr(Accelerator, "device", torch.device("meta"))
    rows = fl.Dataset.from_tensor_slices({"n": [1, 2], "word": [b"a", b"b"]})
    [(batch, mask)] = prepare(Accelerator(cpu=True), rows.sharded_batch(2, 0, 1, "pad"))
    assert (batch["n"].is_meta, mask.is_meta, batch["word"]) == (True, True, [b"a", b"b"])


def test_plain_to_torch_warns_under_both(tmp_path):
    plain = torch.utils.data.DataLoader(records("no length").to_torch(), batch_size=4)
    with pytest.warns(UserWarning, match="feedline.huggingface.prepare"):
        list(Accelerator(cpu=True).prepare(plain))
    arguments = transformers_arguments(tmp_path, max_steps=1, dataloader_pin_memory=False)
    with pytest.warns(UserWarning, match="feedline.huggingface.Trainer"):
        transformers.Trainer(Model(), arguments, train_dataset=plain.dataset).train()


@pytest.mark.parametrize("strategy", ["steps", "epoch"])
@pytest.mark.parametrize("accumulation", [1, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_each_of_the_trainers_checkpoints_resumes_exactly(tmp_path, kind, accumulation, strategy):
    steps = 16 if accumulation == 1 else 7
    options = {"max_steps": steps, "gradient_accumulation_steps": accumulation}
    whole = transformers_job(tmp_path / "whole", kind, save_strategy=strategy, **options)
    assert whole["seen"] == unbroken(kind, len(whole["seen"]))
    assert sorted(whole["validated"]) == list(range(9))
    per_epoch = 1000 if kind == "endless" else -(-7 // accumulation)
    for step in range(1, steps):
        if strategy == "epoch" and step % per_epoch:
            continue
        checkpoint = str(tmp_path / "whole" / f"checkpoint-{step}")
        resumed = transformers_job(
            tmp_path / "rest", kind, resume=checkpoint, save_strategy="no", **options
        )
        trained = step // per_epoch * 7 + step % per_epoch * accumulation
        assert resumed["seen"] == whole["seen"][trained:], step
        assert resumed["weights"] == whole["weights"], step


def train(folder, dataset, resume=None, kind=Trainer, **options):
    trainer = kind(Model(), transformers_arguments(folder, **options), train_dataset=dataset)
    trainer.train(resume and str(folder / f"checkpoint-{resume}"))
    return trainer.model


def test_a_resume_decodes_nothing_again(tmp_path):
    decoded = []
    dataset = fl.Dataset.range(400).map(lambda n: decoded.append(int(n)) or example(n)).batch(4)
    train(tmp_path, dataset, max_steps=52, save_steps=50)
    decoded.clear()
    assert train(tmp_path, dataset, resume=50, max_steps=52).seen[0] == [200, 201, 202, 203]
    assert min(decoded) == 200


def test_a_checkpoint_without_a_position_warns_and_a_damaged_one_is_refused(tmp_path):
    train(tmp_path, batches("length"), max_steps=2, save_steps=1)
    file = tmp_path / "checkpoint-1" / "feedline_state.json"
    file.write_text(file.read_text()[:50])
    with pytest.raises(fl.StateError, match=r"feedline_state\.json is damaged"):
        train(tmp_path, batches("length"), resume=1, max_steps=2)
    file.write_text(json.dumps([]))
    with pytest.raises(fl.StateError, match="no state of a trainer's loader"):
        train(tmp_path, batches("length"), resume=1, max_steps=2)
    file.unlink()
    with pytest.warns(UserWarning, match="no position for train_dataset"):
        train(tmp_path, batches("length"), resume=1, max_steps=2)


def test_masked_rows_do_not_reach_the_weights_even_with_a_loss_of_the_users(tmp_path):
    class OwnLoss(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return model(**inputs)["loss"]

    def weights(dataset):
        options = {
            "max_steps": 1,
            "gradient_accumulation_steps": 2,
            "optim": "sgd",
            "max_grad_norm": 0,
        }
        return train(tmp_path, dataset, kind=OwnLoss, learning_rate=0.1, **options).weights

    rows = fl.Dataset.range(8).map(lambda n: example(n) if n in (1, 3) else 1 / 0)
    masked = weights(rows.sharded_batch(4, 0, 1, on_error="mask"))
    sound = weights(rows.ignore_errors().batch(2))
    start = Model().weights
    assert not torch.equal(sound, start)
    assert torch.allclose(2 * (masked - start), sound - start)  # one of two batches is all masked


@pytest.mark.parametrize(
    "batched", [validation(), records("no length", 9).batch(4), finite_lanes([1, 8])]
)
def test_an_evaluation_weighs_each_record_once(tmp_path, batched):
    def count(prediction):
        return {"ids": sorted(prediction.predictions.tolist()), "losses": len(prediction.losses)}

    arguments = transformers_arguments(tmp_path, include_for_metrics=["loss"])
    trainer = Trainer(Model(), arguments, eval_dataset={"a": batched}, compute_metrics=count)
    whole = next(iter(records("length", 9).batch(9).to_torch()))
    for metrics in (trainer.evaluate(), trainer.evaluate()):
        assert (metrics["eval_a_ids"], metrics["eval_a_losses"]) == (list(range(9)), 9)
        assert metrics["eval_a_loss"] == pytest.approx(Model()(**whole)["loss"].item())


def test_an_evaluation_that_drops_records_warns(tmp_path):
    trainer = Trainer(Model(), transformers_arguments(tmp_path))
    with pytest.warns(UserWarning, match='eval_dataset.*remainder="pad"'):
        trainer.evaluate(records("no length", 9).sharded_batch(4, 0, 1))


def test_keys_are_treated_as_the_trainer_treats_columns(tmp_path):
    def renamed(batch):
        return {"ids": batch["ids"], "x": batch["x"], "label": batch["labels"], "more": np.ones(4)}

    assert len(train(tmp_path, batches("length").map(renamed), max_steps=2).seen) == 2
    with pytest.raises(TypeError, match=r"dict of the model's inputs.*not a Tensor"):
        train(tmp_path, fl.Dataset.range(4).batch(2), max_steps=1)


def test_a_collator_that_would_not_be_called_is_refused(tmp_path):
    trainer = Trainer(Model(), transformers_arguments(tmp_path), list, batches("length"))
    with pytest.raises(ValueError, match="data_collator would not be called"):
        trainer.train()


def test_other_datasets_are_left_to_transformers(tmp_path):
    rows = [example(n) for n in range(8)]
    options = {"max_steps": 4, "save_steps": 1, "per_device_train_batch_size": 2}
    with warnings.catch_warnings(action="ignore"):  # of pinned memory
        whole = train(tmp_path, rows, **options)
        assert train(tmp_path, rows, resume=1, **options).seen == whole.seen[1:]


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("trainer-states-v*.json")), ids=lambda p: p.name
)
def test_states_of_every_version_still_resume(path):
    for case in json.loads(path.read_text()):
        loader = prepare(Accelerator(cpu=True), fl.Dataset.range(12).shuffle(12).batch(4))
        loader.load_state_dict(case["state"])
        assert [[batch.tolist() for batch in loader] for _ in range(2)] == case["rest"]


def test_a_callback_that_looks_at_a_loader_changes_neither_training_nor_checkpoints(tmp_path):
    class Peek(transformers.TrainerCallback):
        def on_step_end(self, *_, train_dataloader, **__):
            next(iter(train_dataloader)), next(iter(trainer.get_train_dataloader()))

    arguments = transformers_arguments(tmp_path, max_steps=9, save_steps=4)
    trainer = Trainer(Model(), arguments, train_dataset=batches("length"), callbacks=[Peek()])
    trainer.train()
    assert trainer.model.seen == unbroken("length", 9)
    assert train(tmp_path, batches("length"), resume=4, max_steps=9).seen == trainer.model.seen[4:]


def test_the_trainer_warns_if_its_own_count_discards_the_position(tmp_path):
    train(tmp_path, batches("length"), max_steps=10, save_steps=10)
    with pytest.warns(UserWarning, match="epoch 1 is discarded.*gradient_accumulation_steps"):
        train(tmp_path, batches("length"), 10, max_steps=11, gradient_accumulation_steps=2)


def test_a_pass_that_was_left_warns_only_if_that_loses_or_repeats_batches():
    loader = prepare(Accelerator(cpu=True), records("length").batch(4))
    for _ in range(2):
        list(itertools.islice(loader, 3))
    state = loader.state_dict()
    with pytest.warns(UserWarning, match=r"inside epoch 1. Call set_epoch\(2\) before saving"):
        next(iter(loader))
    loader.load_state_dict(state)
    assert ids_in([next(iter(loader))]) == unbroken("length", 11)[10:]
    with pytest.warns(UserWarning, match="discards the rest of the loaded epoch"):
        next(iter(loader))


def test_an_error_comes_after_the_batches_before_it():
    loader = prepare(Accelerator(cpu=True), fl.Dataset.range(9).map(lambda n: 1 // int(n - 3)))
    given = []
    with pytest.raises(ZeroDivisionError):
        given.extend(loader)
    assert len(given) == 3


def test_padding_is_cut_off_wherever_a_map_has_put_the_mask():
    accelerator = Accelerator(cpu=True)
    loader = prepare(accelerator, validation().map(lambda batch, _: batch["ids"]))
    assert sum(len(accelerator.gather_for_metrics(ids)) for ids in loader) == 9
    with pytest.raises(AttributeError, match="needs no skip_first_batches"):
        accelerator.skip_first_batches(loader, 1)


@pytest.mark.parametrize(
    ("trainer", "adapter"), [("accelerate", "prepare"), ("transformers", "Trainer")]
)
def test_a_changed_mixture_needs_the_adapters_flag(tmp_path, trainer, adapter):
    before = train_on_lanes(trainer, tmp_path, 4)
    assert [own for own, _ in before["progress"]] == [
        counts_in(before["seen"][:step]) for step in range(1, 5)
    ]
    changes = {"weights": {"web": 1, "math": 1}, "size": 8}
    with pytest.raises(
        fl.StateError, match=f"allow_changes=True to feedline.huggingface.{adapter}"
    ):
        train_on_lanes(trainer, tmp_path, 7, **changes)
    after = train_on_lanes(trainer, tmp_path, 7, allow_changes=True, **changes)
    assert counts_in(after["seen"]) == {"web": 12, "math": 12}
    last = train_on_lanes(trainer, tmp_path, 9, **changes)
    ids = [n for run in (before, after, last) for batch in run["seen"] for n in batch]
    assert len(set(ids)) == len(ids)
    assert last["progress"][-1] == [{"web": 56, "math": 20}] * 2


def test_a_loader_keeps_its_progress_after_the_end_and_goes_on_with_a_larger_count():
    accelerator = Accelerator(cpu=True)
    first = prepare(accelerator, mixed_lanes().take(4))
    *_, state = [first.state_dict() for _ in first]
    assert elements_in(first.progress()) == {"web": 36, "code": 12}
    second, third = (
        prepare(accelerator, mixed_lanes().take(6), allow_changes=flag) for flag in (True, False)
    )
    second.load_state_dict(state)
    third.load_state_dict(second.state_dict())
    assert ids_in(second) == ids_in(third) == ids_in(mixed_lanes().take(6))[4:]
    with pytest.warns(UserWarning, match="does not make epoch 0 longer"):
        second.load_state_dict(first.state_dict())


def test_the_trainer_refuses_a_length_that_its_own_count_would_get_wrong(tmp_path):
    def resume(dataset, step):
        return train(tmp_path, dataset, step, partial(Trainer, allow_changes=True), max_steps=6)

    train(tmp_path, mixed_lanes().take(4), max_steps=4, save_steps=2)
    with (
        pytest.warns(UserWarning, match="the new count"),
        pytest.raises(fl.StateError, match=r"new length, 6 batches.*max_steps"),
    ):
        resume(mixed_lanes().take(6), 4)
    assert resume(mixed_lanes().take(6), 2).seen == ids_in(mixed_lanes().take(6))[2:]
    train(tmp_path, batches("lanes"), max_steps=2)
    with pytest.raises(fl.StateError, match="new length, 2 batches"):
        resume(finite_lanes([14, 14], remainder="drop", size=14), 2)


@pytest.mark.parametrize("lengths", [(4, 4), (5, 4), (6, 5), (4, 5), (5, 5), (8, 1)], ids=str)
def test_gather_for_metrics_cuts_off_the_padding_of_lanes_or_warns(lengths):
    accelerator, kept, real = Accelerator(cpu=True), [], []
    with warnings.catch_warnings(record=True, action="always") as caught:
        for batch, mask in prepare(accelerator, finite_lanes(lengths)):
            ids, mask = accelerator.gather_for_metrics((batch["ids"], mask))
            kept, real = kept + ids.tolist(), real + ids[mask].tolist()
    assert sorted(real) == list(range(sum(lengths)))
    assert any("apply the mask" in str(each.message) for each in caught) == (kept != real)
    assert (kept == real) == (lengths in [(4, 4), (5, 4), (6, 5)])


def test_a_mixture_with_a_finite_source_starts_again_in_each_epoch():
    sources = {"few": fl.Dataset.range(4), "many": fl.Dataset.range(10, 99).repeat()}
    loader = prepare(Accelerator(cpu=True), fl.Dataset.mix(sources, {"few": 1, "many": 1}).batch(2))
    assert [next(iter(loader)).tolist() for _ in range(2)] == [[0, 10]] * 2
