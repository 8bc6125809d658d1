import subprocess
import sys
from pathlib import Path


def test_the_demo_resumes_to_the_same_weights():
    script = Path(__file__).parents[2] / "examples" / "digits.py"
    output = subprocess.check_output([sys.executable, script], text=True)
    assert "resumed after step 200" in output
    assert "identical" in output
