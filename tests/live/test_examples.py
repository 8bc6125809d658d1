import subprocess
import sys
from pathlib import Path

import pytest

SAYS = {
    "digits.py": ["resumed after step 200", "identical"],
    "torch_ddp.py": ["2 ranks: steps 1 to 33", "3 ranks: steps 31 to 60", "All 60 global batches"],
    "jax_sharded.py": ["on 4 devices", "over 100 records", "identical"],
}


@pytest.mark.parametrize("name", SAYS)
def test_an_example_resumes_exactly(name):
    script = Path(__file__).parents[2] / "examples" / name
    output = subprocess.check_output([sys.executable, script], text=True)
    assert [text for text in SAYS[name] if text not in output] == []
