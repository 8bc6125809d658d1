import ast
import json
import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from common import examples_in

import feedline as fl

EXAMPLES = Path(__file__).parents[2] / "examples"
SAYS = {
    "digits.py": ["resumed after step 200", "identical"],
    "torch_ddp.py": ["2 ranks: steps 1 to 33", "3 ranks: steps 31 to 60", "All 60 global batches"],
    "jax_sharded.py": ["on 4 devices", "over 100 records", "identical"],
    "lightning_resume.py": ["crashed at step 33", "identical"],
    "huggingface_resume.py": ["resume from step 12", "identical"],
    "robots.py": ["'images': 'uint8[256, 2, 64, 64, 3]'", "resumed at the next batch: True"],
    "pretrain.py": ["'tokens': 'int64[32, 1024]'", "rank 1 of 2 goes on with 16 rows"],
}


@pytest.mark.parametrize("name", SAYS)
def test_an_example_resumes_exactly(name):
    script = EXAMPLES / name
    output = subprocess.check_output([sys.executable, script], text=True)
    assert [text for text in SAYS[name] if text not in output] == []


def test_the_examples_for_trainers_run_and_run_again_from_their_checkpoints(tmp_path):
    examples = examples_in("docs/trainers.md")
    assert len(examples) == 7
    code = "\n".join([*examples, *examples[1:]])
    subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        check=True,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
    )


def last_figure(output, label):
    return float(re.findall(rf"{label} ([\d.]+)", output)[-1])


def test_the_example_on_images_learns_and_resumes():
    output = subprocess.check_output([sys.executable, EXAMPLES / "images.py"], text=True)
    assert "resumed after step 25" in output
    assert last_figure(output, "test accuracy") >= 90


def test_the_recommender_learns():
    output = subprocess.check_output([sys.executable, EXAMPLES / "recommender.py"], text=True)
    assert last_figure(output, "loss") < 0.3


@pytest.mark.parametrize("job", ["images", "robots", "pretrain", "recommender"])
def test_a_job_is_under_80_lines(job):
    assert len((EXAMPLES / f"{job}.py").read_text().splitlines()) < 80


@pytest.mark.skipif("FEEDLINE_CORPUS" not in os.environ, reason="FEEDLINE_CORPUS is not set")
def test_the_robot_frames_of_real_episodes_are_tensorflows(tmp_path):
    import tensorflow as tf

    # The corpus has only the first four episodes of each shard.
    source = Path(os.environ["FEEDLINE_CORPUS"]) / "octo-bridge" / "bridge_dataset" / "1.0.0"
    folder = shutil.copytree(source, tmp_path / "bridge", copy_function=shutil.copyfile)
    info = json.loads((folder / "dataset_info.json").read_text())
    for split in info["splits"]:
        split["shardLengths"] = ["4"]
    (folder / "dataset_info.json").write_text(json.dumps(info))

    episodes = []
    for record in tf.data.TFRecordDataset(str(next(folder.glob("*-train.*")))):
        stored = tf.train.Example.FromString(record.numpy()).features.feature
        files = stored["steps/observation/image_0"].bytes_list.value
        images = [tf.io.decode_jpeg(each, 3, dct_method="INTEGER_ACCURATE") for each in files]
        episodes.append((images, np.reshape(stored["steps/action"].float_list.value, (-1, 7))))
    everything = np.concatenate([actions for _, actions in episodes])
    expected = []
    for images, actions in episodes:
        actions = (actions - everything.mean(0)) / (everything.std(0) + 1e-8)
        last = len(images) - 1
        for now in range(len(images)):
            frame = {"images": [images[max(now - 1, 0)], images[now]], "goal": images[last]}
            frame["actions"] = [actions[min(now + ahead, last)] for ahead in range(4)]
            frame["action_mask"] = [now + ahead <= last for ahead in range(4)]
            expected.append(frame | {"image_mask": [now > 0, True]})

    pipeline = runpy.run_path(EXAMPLES / "robots.py")["pipeline"]
    count = len(expected)
    halves = [
        pipeline({"bridge": (folder, 1)}, tmp_path / "cache", count, rank, 2) for rank in (0, 1)
    ]
    found = [row for half in halves for row in fl.Dataset.from_tensor_slices(next(iter(half)))]
    order = list(fl.Dataset.range(count).global_shuffle(0).repeat().take(count))
    assert (count, sorted(order)) == (40, list(range(40)))
    for frame, index in zip(found, order, strict=True):
        assert frame.keys() == expected[index].keys()
        for key, value in expected[index].items():
            np.testing.assert_allclose(frame[key], np.array(value), atol=1e-4, err_msg=key)


def test_pretraining_goes_on_alone_and_with_other_weights_after_two_ranks(tmp_path):
    def run(launcher, *arguments):
        script = EXAMPLES / "pretrain_ddp.py"
        output = subprocess.check_output(
            [sys.executable, *launcher, script, *arguments],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            text=True,
            cwd=tmp_path,
        )
        heading, progress = output.splitlines()[-1].split(": ", 1)
        sizes = [each["size"] for each in ast.literal_eval(progress).values()]
        return output, float(heading.split()[-1]), np.array(sizes)

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    _, first_loss, before = run(torchrun, "--steps=30")
    output, loss, after = run([], "--steps=90", '--weights={"code": 1, "prose": 3}')
    assert "resumed after step 30 on 1 rank" in output
    assert loss < first_loss < np.log(257) - 1
    # Each lane has also drawn the rest of the document that its latest row ends in.
    assert before / (30 * 24 * 64) == pytest.approx([0.75, 0.25], abs=0.1)
    assert (after - before) / (60 * 24 * 64) == pytest.approx([0.25, 0.75], abs=0.1)
