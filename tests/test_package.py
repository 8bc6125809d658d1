"""The package's surface and layers, and the README's example."""

import ast
import re
from pathlib import Path

import numpy as np
from support import run_python

import feedline as fl

PACKAGE = Path(fl.__file__).parent
LAYERS = [
    {"_kernels"},
    {"errors", "spec"},
    {"formats"},
    {"engine"},
    {"ops", "sources"},
    {"dataset", "iterator"},
    {"testing"},
    {"__init__"},
]


def test_each_layer_imports_only_from_itself_and_those_before():
    depth = {name: at for at, layer in enumerate(LAYERS) for name in layer}
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("feedline"):
                imported = f"{node.module}.{node.names[0].name}".split(".")[1]
                assert depth[imported] <= depth[own], f"{path} imports {imported}"


def test_the_package_is_typed_and_its_public_names_are_documented():
    assert (PACKAGE / "py.typed").exists()
    assert (PACKAGE / "_kernels.pyi").exists()
    assert all(getattr(fl, name).__doc__ for name in fl.__all__)


def test_importing_loads_nothing_heavy():
    code = "import sys, feedline; print(*{'tensorflow', 'optree', 'google'} & set(sys.modules))"
    assert run_python(code) == "\n"


def test_the_readme_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    readme = (Path(__file__).parent.parent / "README.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)), names)
    assert names["batch"]["label"].shape == (256,)
    assert names["batch"]["label"].dtype == np.int64
    names["it"].close()
