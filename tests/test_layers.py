"""The code imports only as the table of layers in CONTRIBUTING.md allows."""

import ast
import re
from pathlib import Path

import pytest
from support import ROOT

import feedline as fl

PACKAGE = Path(fl.__file__).parent
FRAMEWORKS = {"torch", "jax", "ray", "lightning", "accelerate", "transformers"}
# What may import a framework when it is itself imported.
ADAPTERS = {
    *("torch.py", "devices/torch.py", "devices/cuda.py", "devices/jax.py", "executors/ray.py"),
    *("lightning.py", "trainers/reader.py", "trainers/accelerate.py", "trainers/transformers.py"),
    "trainers/transformers_loaders.py",
}


def read_layers():
    """The row of each name in the table's first column."""
    section = (ROOT / "CONTRIBUTING.md").read_text().split("## Layers")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return {
        "_kernels" if name == "src/kernels" else name: row
        for row, cell in enumerate(cells)
        for name in re.findall(r"`(.*?)(?:/|\.py)`", cell)
    }


DEPTH = read_layers()


def defers(node):
    is_for_types = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
    return is_for_types or isinstance(node, ast.FunctionDef)


def imports_in(source, file):
    """Each imported name in full, and whether importing the file leaves it for later."""
    tree = ast.parse(source)
    late = {inner for node in ast.walk(tree) if defers(node) for inner in ast.walk(node)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in late) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = ["feedline", *file.split("/")][: -node.level] if node.level else []
            module = ".".join(filter(None, [*parents, node.module]))
            yield from ((f"{module}.{alias.name}", node in late) for alias in node.names)


def offences(source, file):
    own = DEPTH[file.split("/")[0].removesuffix(".py")]
    for name, is_late in imports_in(source, file):
        top, part, *_ = [*name.split("."), "__init__"]
        if top == "feedline":
            is_adapter = part == "torch" and is_late
            if DEPTH.get(part, DEPTH["__init__"]) > own and not is_adapter:
                yield name
        elif top in ("tensorflow", "google") or (
            top in FRAMEWORKS and not is_late and file not in ADAPTERS
        ):
            yield name


def test_each_layer_imports_only_from_itself_and_those_above():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    assert {file.split("/")[0].removesuffix(".py") for file in files} == DEPTH.keys() - {"_kernels"}
    found = [
        (file, name) for file, path in files.items() for name in offences(path.read_text(), file)
    ]
    assert found == []


@pytest.mark.parametrize(
    "line",
    [
        "from feedline.ops.map import Map",
        "from feedline import errors, dataset",
        "from feedline import Dataset",
        "import feedline.iterator",
        "import feedline",
        "from ..ops import map",
        "def f():\n    from feedline.variant import files",
        "def f():\n    import tensorflow",
        "import torch",
    ],
)
def test_the_check_sees_each_spelling_of_an_offence(line):
    assert len(list(offences(line, "engine/plan.py"))) == 1


def test_only_the_bindings_of_the_kernels_know_python():
    kernels = [path for path in (ROOT / "src" / "kernels").iterdir() if path.is_file()]
    pattern = re.compile(r'#include [<"](python/|Python|nanobind|numpy)')
    assert kernels
    assert [path.name for path in kernels if pattern.search(path.read_text())] == []
