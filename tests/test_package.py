"""The package's surface and layers, and the README's example."""

import ast
import re
from pathlib import Path

import numpy as np
from support import run_python

import feedline as fl

ROOT = Path(__file__).parent.parent
PACKAGE = Path(fl.__file__).parent
LAYERS = [
    {"_kernels"},
    {"errors", "extras", "spec"},
    {"formats"},
    {"checkpoint"},
    {"engine"},
    {"executors", "devices"},
    {"ops", "sources"},
    {"variant", "stats"},
    {"dataset", "iterator"},
    {"batch_io", "distributed", "testing", "torch"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
PAGES = ("checkpoints", "distributed", "files", "guide", "operators", "from-tf-data", "saving")


def test_each_layer_imports_only_from_itself_and_those_before():
    depth = {name: at for at, layer in enumerate(LAYERS) for name in layer}
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("feedline"):
                imported = f"{node.module}.{node.names[0].name}".split(".")[1]
                is_adapter = imported == "torch" and node.col_offset  # when a method is called
                assert is_adapter or depth[imported] <= depth[own], f"{path} imports {imported}"


def test_the_package_is_typed_and_its_public_names_are_documented():
    assert (PACKAGE / "py.typed").exists()
    assert (PACKAGE / "_kernels.pyi").exists()
    for module in (fl, fl.checkpoint, fl.spec, fl.testing):
        assert all(getattr(module, name).__doc__ for name in module.__all__)


def test_importing_loads_nothing_heavy():
    heavy = {"tensorflow", "optree", "ml_dtypes", "fsspec", "PIL", "rich", "cramjam", "cloudpickle"}
    heavy |= {"safetensors", "torch", "jax", "ray", "sqlite3", "tblib", "feedline.checkpoint"}
    code = f"import sys, feedline; print(*{heavy} & set(sys.modules))"
    assert run_python(code) == "\n"


def test_the_docs_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for page in PAGES:
        text = (ROOT / "docs" / f"{page}.md").read_text()
        examples = re.findall(r"```python\n(?!import torch|import ray)(.*?)```", text, re.DOTALL)
        assert examples
        exec("\n".join(examples), {"fl": fl, "np": np})


def test_every_operator_is_in_the_reference():
    reference = (ROOT / "docs" / "operators.md").read_text()
    names = {name for name in dir(fl.Dataset) if not name.startswith("_")}
    assert all(getattr(fl.Dataset, name).__doc__ for name in names)
    assert {name for name in names if f"`{name}" not in reference} == {
        "iterator",
        "as_numpy_iterator",
    }


def test_the_readme_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    readme = (ROOT / "README.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", readme, re.DOTALL)), names)
    assert names["batch"]["label"].shape == (256,)
    assert names["batch"]["label"].dtype == np.int64
    names["it"].close()
