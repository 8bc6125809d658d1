"""Pickles of public objects load with plain `pickle.loads`, as each release wrote them."""

import importlib.util
import json
import tarfile
from pathlib import Path

import pytest
from common import FIXTURES, ROOT, run_python

ARCHIVES = sorted(FIXTURES.glob("pickles-v*.tar.xz"))

LOAD = """
    import json, os, pickle, sys

    folder, name, *paths = sys.argv[1:]
    sys.path[:] = map(os.path.abspath, sys.path)
    os.chdir(folder)
    assert "feedline" not in sys.modules
    with open(f"{name}.pickle", "rb") as file:
        value = pickle.loads(file.read())
    sys.path += paths
    import stored_pickles

    print(json.dumps(stored_pickles.use(name, value)))
"""


def cases_in(archive):
    with tarfile.open(archive) as files:
        results = json.load(files.extractfile("./results.json"))
    return [
        pytest.param(archive, name, result, id=f"{archive.name}-{name}")
        for name, result in results.items()
    ]


def test_there_is_an_archive():
    assert ARCHIVES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("archive", "name", "expected"), [case for archive in ARCHIVES for case in cases_in(archive)]
)
def test_a_pickle_loads_and_works_in_a_fresh_process(archive, name, expected, tmp_path):
    if name == "to_torch" and not importlib.util.find_spec("torch"):
        pytest.skip("it needs torch")
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    found = run_python(LOAD, tmp_path, name, Path(__file__).parent, ROOT / "tests" / "support")
    assert json.loads(found) == expected
