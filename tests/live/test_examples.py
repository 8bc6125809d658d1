import ast
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from common import examples_in

import feedline as fl

SAYS = {
    "digits.py": ["resumed after step 200", "identical"],
    "torch_ddp.py": ["2 ranks: steps 1 to 33", "3 ranks: steps 31 to 60", "All 60 global batches"],
    "jax_sharded.py": ["on 4 devices", "over 100 records", "identical"],
    "lightning_resume.py": ["crashed at step 33", "identical"],
    "huggingface_resume.py": ["resume from step 12", "identical"],
}


@pytest.mark.parametrize("name", SAYS)
def test_an_example_resumes_exactly(name):
    script = Path(__file__).parents[2] / "examples" / name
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


def test_the_example_on_images_learns_and_draws_its_sheet(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "images.py"
    output = subprocess.check_output([sys.executable, script], text=True, cwd=tmp_path)
    assert int(output.split()[-1].rstrip("%")) >= 90
    sheet = fl.decode_png((tmp_path / "sheet.png").read_bytes())
    assert sheet.shape == (6 * 64, 12 * 64, 3)
    assert sheet.std() > 30


def test_pretraining_goes_on_alone_and_with_other_weights_after_two_ranks(tmp_path):
    def run(launcher, *arguments):
        script = Path(__file__).parents[2] / "examples" / "pretrain.py"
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
