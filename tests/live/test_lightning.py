"""`feedline.lightning.DataModule` in one process. `test_killed_trainers.py` has several."""

import pickle
import warnings

import lightning
import pytest
import torch
from trainer_jobs import (
    batches,
    counts_in,
    elements_in,
    example,
    finite_lanes,
    lightning_module,
    lightning_trainer,
    mixed_lanes,
    records,
    train_on_lanes,
    validation,
)

import feedline as fl
from feedline.lightning import DataModule

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*(LeafSpec|but have no `val_dataloader`|in eval mode)"
)


class SaveEverywhere(lightning.Callback):
    """At each hook that a checkpoint can be made in, with how many batches are in the weights."""

    def __init__(self, folder):
        self.folder, self.saved, self.stepped = folder, [], 0

    def save(self, trainer, module, *_):
        if not trainer.sanity_checking:
            self.saved.append((self.folder / f"{len(self.saved)}.ckpt", self.stepped))
            trainer.save_checkpoint(self.saved[-1][0])

    def on_before_optimizer_step(self, trainer, module, _):
        self.stepped = len(module.model.seen)

    on_train_epoch_start = on_train_batch_start = on_train_batch_end = save
    on_validation_end = on_train_epoch_end = save


def fit(data, checkpoint=None, **options):
    module = lightning_module()
    trainer = lightning_trainer(enable_checkpointing=False, **options)
    trainer.fit(module, data, ckpt_path=checkpoint)
    return module


def trace(module):
    return list(zip(module.epochs, module.model.seen, strict=True))


RUNS = {
    "length": ("length", {"max_epochs": 2}),
    "no length": ("no length", {"max_epochs": 2}),
    "length, by steps": ("length", {"max_steps": 7, "accumulate_grad_batches": 3}),
    "no length, by steps": ("no length", {"max_steps": 7, "accumulate_grad_batches": 3}),
    "length, cut": ("length", {"max_epochs": 3, "limit_train_batches": 3}),
    "no length, cut": ("no length", {"max_steps": 8, "limit_train_batches": 3}),
    "a limit that is not reached": ("no length", {"max_epochs": 2, "limit_train_batches": 9}),
    "validation in mid-epoch": (
        "no length",
        {"max_epochs": 2, "val_check_interval": 3, "accumulate_grad_batches": 2},
    ),
    "reloaded": ("no length", {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1}),
    "lanes": ("lanes", {"max_steps": 3, "accumulate_grad_batches": 3}),
    "endless": ("endless", {"max_steps": 5, "val_check_interval": 4, "accumulate_grad_batches": 2}),
    "endless, in epochs": ("endless", {"max_epochs": 3, "limit_train_batches": 4}),
}


@pytest.mark.parametrize("validates", [True, False], ids=["validated", "not validated"])
@pytest.mark.parametrize(("kind", "options"), RUNS.values(), ids=RUNS)
def test_each_checkpoint_resumes_exactly(tmp_path, kind, options, validates):
    def data():
        return DataModule(batches(kind), validation() if validates else None)

    saver = SaveEverywhere(tmp_path)
    whole = fit(data(), callbacks=[saver], **options)
    per_epoch = min(options.get("limit_train_batches", 7), 7)
    passes = [batches(kind).iterator(epoch) for epoch in range(3)]
    expected = [
        next(passes[0 if kind == "endless" else at // per_epoch])["ids"].tolist()
        for at in range(len(whole.model.seen))
    ]
    assert whole.model.seen == expected
    for path, trained in saver.saved:
        resumed = fit(data(), path, **options)
        assert trace(resumed) == trace(whole)[trained:], path
        assert torch.equal(resumed.model.weights, whole.model.weights), path


@pytest.mark.parametrize("kind", ["length", "no length", "endless"])
def test_a_run_that_stops_early_again_and_again_goes_on_where_it_stopped(tmp_path, kind):
    whole, steps, latest = fit(DataModule(batches(kind)), max_steps=20), [], None
    for stop in (3, 7, 8, 14, 20):
        module, trainer = (
            lightning_module(),
            lightning_trainer(max_steps=stop, enable_checkpointing=False),
        )
        trainer.fit(module, DataModule(batches(kind)), ckpt_path=latest)
        trainer.save_checkpoint(latest := tmp_path / f"{stop}.ckpt")
        steps += trace(module)
    assert steps == trace(whole)
    assert torch.equal(module.model.weights, whole.model.weights)


def test_an_order_without_a_seed_is_resumed_in_later_epochs_too(tmp_path):
    def data():
        return DataModule(records("length").shuffle(28).batch(4))

    saver = SaveEverywhere(tmp_path)
    whole = fit(data(), callbacks=[saver], max_epochs=3)
    for path, trained in saver.saved[5:20:5]:
        assert trace(fit(data(), path, max_epochs=3)) == trace(whole)[trained:]


def test_a_strategy_that_restores_late_does_not_train_on_a_batch_from_before(tmp_path):
    class Late(lightning.pytorch.strategies.SingleDeviceStrategy):
        restore_checkpoint_after_setup = True

    saver = SaveEverywhere(tmp_path)
    whole = fit(DataModule(batches("no length")), callbacks=[saver], max_steps=12)
    path, trained = saver.saved[20]
    resumed = fit(DataModule(batches("no length")), path, max_steps=12, strategy=Late())
    assert trace(resumed) == trace(whole)[trained:]


def test_a_search_for_the_learning_rate_takes_no_batches_from_training(tmp_path):
    module, data = lightning_module(), DataModule(batches("no length"))
    module.lr = 0.1
    trainer = lightning_trainer(max_steps=9, default_root_dir=tmp_path)
    with warnings.catch_warnings(action="ignore"):
        lightning.pytorch.tuner.Tuner(trainer).lr_find(
            module, datamodule=data, num_training=40, max_lr=0.01
        )
    module.model.seen.clear()
    trainer.fit(module, data)
    assert module.model.seen == fit(DataModule(batches("no length")), max_steps=9).model.seen


def test_each_validation_reads_each_record_once():
    module = fit(DataModule(batches("length"), validation()), max_epochs=2, num_sanity_val_steps=0)
    assert sorted(module.validated[:9]) == list(range(9))
    assert module.validated[9:] == module.validated[:9]


class Echo(lightning.LightningModule):
    def predict_step(self, batch, index, dataloader_idx=0):
        return batch.tolist()

    def test_step(self, batch):
        self.log("mean", batch.float().mean(), batch_size=len(batch))


def test_test_and_predict_take_one_dataset_or_several():
    numbers = fl.Dataset.range(5).batch(2)
    data = pickle.loads(pickle.dumps(DataModule(test=numbers, predict=[numbers, numbers.skip(2)])))
    trainer = lightning_trainer(enable_checkpointing=False)
    assert trainer.test(Echo(), data, verbose=False) == [{"mean": 2}]
    assert trainer.predict(Echo(), data) == [[[0, 1], [2, 3], [4]], [[4]]]


@pytest.mark.parametrize("kind", ["length", "no length"])
def test_an_evaluation_that_drops_records_warns(kind):
    data = DataModule(test=records(kind, 9).map(lambda row: row["ids"]).sharded_batch(4, 0, 1))
    with pytest.warns(UserWarning, match='DataModule\'s test.*remainder="pad"'):
        lightning_trainer().test(Echo(), data, verbose=False)


def test_a_dataset_of_another_rank_is_refused():
    with pytest.raises(
        ValueError, match=r"rank=1, world_size=2, but.*Pass it rank=0, world_size=1"
    ):
        fit(DataModule(batches("length", 1, 2)), max_epochs=1)


def test_what_is_no_dataset_is_refused():
    with pytest.raises(
        TypeError, match=r"val\[0\] must be a batched feedline Dataset.*TorchDataset"
    ):
        DataModule(val=[batches("length").to_torch()])


def test_a_changed_pipeline_is_refused(tmp_path):
    saver = SaveEverywhere(tmp_path)
    fit(DataModule(batches("length")), callbacks=[saver], max_steps=2)
    with pytest.raises(fl.StateError, match="global_batch_size"):
        fit(
            DataModule(records("length").sharded_batch(2, 0, 1).prefetch(2)),
            saver.saved[2][0],
            max_steps=2,
        )


def test_a_pipeline_that_cannot_be_saved_costs_no_checkpoint(tmp_path):
    def data():
        return DataModule(fl.Dataset.from_generator(lambda: (b for b in batches("length"))))

    saver = SaveEverywhere(tmp_path)
    with pytest.warns(UserWarning, match="checkpoint has no position.*replayable=True"):
        fit(data(), callbacks=[saver], max_steps=2)
    with pytest.warns(UserWarning, match="this resume is not exact"):
        assert len(fit(data(), saver.saved[2][0], max_steps=2).model.seen) == 1


@pytest.mark.parametrize("workers", [None, 0], ids=["alone", "in a DataLoader"])
def test_plain_to_torch_warns_and_so_does_a_resume_from_its_checkpoint(tmp_path, workers):
    plain, saver = batches("no length").to_torch(), SaveEverywhere(tmp_path)
    loader = plain if workers is None else torch.utils.data.DataLoader(plain, batch_size=None)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit(loader, callbacks=[saver], max_epochs=2)
    assert any("feedline.lightning.DataModule" in str(each.message) for each in caught)
    with pytest.warns(UserWarning, match="no position for the DataModule's train"):
        fit(DataModule(batches("no length")), saver.saved[4][0], max_epochs=2)


def test_a_dataset_that_is_given_to_lightning_itself_warns():
    with pytest.warns(UserWarning, match="feedline.lightning.DataModule"):
        fit(records("length").batch(4).prefetch_to_device("cpu"), max_steps=1)


def test_a_look_at_the_loader_takes_nothing_from_training():
    class Peek(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):
            next(iter(trainer.datamodule.train_dataloader()))

    data = DataModule(lambda *place: batches("length", *place))
    assert len(data.train_dataloader()) == 7
    plain = fit(DataModule(batches("length")), max_epochs=2)
    assert trace(fit(data, callbacks=[Peek()], max_epochs=2)) == trace(plain)


def test_a_changed_mixture_needs_the_datamodules_flag(tmp_path):
    before = train_on_lanes("lightning", tmp_path, 4)
    changes = {"weights": {"web": 1, "math": 1}, "size": 8}
    with pytest.raises(fl.StateError, match=r"'math' is new.*allow_changes=True to the DataModule"):
        train_on_lanes("lightning", tmp_path, 7, **changes)
    after = train_on_lanes("lightning", tmp_path, 7, allow_changes=True, **changes)
    assert counts_in(after["seen"]) == {"web": 12, "math": 12}
    ids = [n for batch in before["seen"] + after["seen"] for n in batch]
    assert len(set(ids)) == len(ids)
    assert after["progress"][-1] == [{"web": 48, "math": 12}] * 2


def test_progress_leaves_out_what_lightning_has_read_ahead():
    sources = {"low": fl.Dataset.range(18), "high": fl.Dataset.range(100, 118)}
    rows = fl.Dataset.mix(sources, {"low": 1, "high": 1}).map(example)  # of unknown length
    data, noted = DataModule(rows.batch(12)), []
    with pytest.raises(RuntimeError, match="has not been trained on"):
        data.progress()

    def note(*_):
        noted.append(sum(elements_in(data.progress()).values()))

    hooks = dict.fromkeys(["on_train_batch_start", "on_train_epoch_end"], note)
    fit(data, max_epochs=2, callbacks=lightning.pytorch.callbacks.LambdaCallback(**hooks))
    assert noted == [0, 12, 24, 36, 36, 12, 24, 36]


def test_another_batch_size_is_accepted_only_where_lightnings_count_allows_it(tmp_path):
    def larger():
        return DataModule(finite_lanes([14, 14], remainder="drop", size=14), allow_changes=True)

    saver = SaveEverywhere(tmp_path)
    fit(DataModule(batches("lanes")), callbacks=[saver], max_epochs=1)
    with pytest.raises(fl.StateError, match="another batch size inside an epoch"):
        fit(larger(), saver.saved[6][0], max_epochs=2)
    resumed = fit(larger(), saver.saved[-1][0], max_epochs=2)
    assert resumed.epochs == [(1, 0), (1, 1)]
    assert sorted(n for batch in resumed.model.seen for n in batch) == list(range(28))


def test_an_evaluation_on_lanes_reads_each_record_once_or_warns():
    module, trainer = lightning_module(), lightning_trainer()
    trainer.validate(module, DataModule(val=finite_lanes([1, 8])), verbose=False)
    assert sorted(module.validated) == list(range(9))
    dropping = finite_lanes([5, 4], remainder="drop").map(lambda batch: batch["ids"])
    with pytest.warns(UserWarning, match='from_lanes leaves the last records.*remainder="pad"'):
        trainer.test(Echo(), DataModule(test=dropping), verbose=False)


def test_lanes_of_another_rank_are_refused():
    with pytest.raises(ValueError, match=r"from_lanes with rank=1.*Pass it rank=0, world_size=1"):
        fit(DataModule(mixed_lanes(1, 2)), max_steps=1)
