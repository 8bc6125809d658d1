import subprocess
import sys
from pathlib import Path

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
    assert len(examples) == 4
    code = "\n".join([*examples, *examples[1:]])
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_the_example_on_images_learns_and_draws_its_sheet(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "images.py"
    output = subprocess.check_output([sys.executable, script], text=True, cwd=tmp_path)
    assert int(output.split()[-1].rstrip("%")) >= 90
    sheet = fl.decode_png((tmp_path / "sheet.png").read_bytes())
    assert sheet.shape == (6 * 64, 12 * 64, 3)
    assert sheet.std() > 30
