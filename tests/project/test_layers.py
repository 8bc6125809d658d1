"""The code imports only as the table of layers in docs/architecture.md allows."""

import ast
import functools
import graphlib
import re
from pathlib import Path

import pytest
from common import ROOT

import feedline as fl

PACKAGE = Path(fl.__file__).parent
FRAMEWORKS = {"torch", "jax", "ray", "lightning", "accelerate", "transformers"}
FRAMEWORKS |= {"pyarrow", "array_record"}
# What may import a framework when it is itself imported.
ADAPTERS = {
    *("torch.py", "devices/torch.py", "devices/cuda.py", "devices/jax.py", "executors/ray.py"),
    *("lightning.py", "trainers/reader.py", "trainers/accelerate.py", "trainers/transformers.py"),
    *("trainers/transformers_loaders.py", "extensions/arrow_columns.py"),
}


def read_layers():
    """The row of each name in the table's first column."""
    page = (ROOT / "docs" / "architecture.md").read_text()
    section = page.split("## Layers")[1].split("\n## ")[0]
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


def private_names(source, file):
    """What a file uses of feedline's that no `__all__` lists, apart from its own folder."""
    public = {"feedline", *(f"feedline.{name}" for name in fl.__all__)}
    public |= {f"feedline.extend.{name}" for name in fl.extend.__all__}
    used = [name for name, _ in imports_in(source, file) if name.split(".")[0] == "feedline"]
    members = {name for kind in fl.extend.__all__ for name in dir(getattr(fl.extend, kind))}
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id="fl"), attr=name):
                used.append(f"feedline.{name}")
            case ast.Attribute(attr=name) if name == "raw" or (
                name in members and re.match("_[a-z]", name)
            ):
                used.append(name)
    return [name for name in used if name not in public and ".extensions." not in name]


def test_the_extensions_use_nothing_private():
    files = sorted((PACKAGE / "extensions").glob("*.py"))
    assert {"parquet", "webdataset", "array_record"} <= {path.stem for path in files}
    for path in files:
        assert private_names(path.read_text(), f"extensions/{path.name}") == [], path.name


@pytest.mark.parametrize(
    "line",
    [
        "from feedline.errors import ParseError",
        "import feedline.io",
        "fl._kernels",
        "file.raw.check()",
    ],
)
def test_the_check_sees_a_private_name(line):
    assert len(private_names(line, "extensions/parquet.py")) == 1


def find_cycle(sources):
    """A cycle of imports among the files and subfolders of any one folder, or None."""
    modules = {tuple(file.removesuffix(".py").split("/")) for file in sources}
    graph = {}
    for file, source in sources.items():
        own = tuple(file.removesuffix(".py").split("/"))
        for name, is_late in runtime_imports(source, file):
            top, *parts = name.split(".")
            prefixes = [tuple(parts[:length]) for length in range(len(parts), -1, -1)]
            spellings = [each for prefix in prefixes for each in (prefix, (*prefix, "__init__"))]
            other = next((each for each in spellings if each in modules), own)
            if top == "feedline" and other != own and not (is_late and other == ("torch",)):
                shared = next(at for at, part in enumerate(own) if other[at] != part)
                graph.setdefault(own[: shared + 1], set()).add(other[: shared + 1])
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return {"/".join(parts) for parts in error.args[1]}
    return None


@functools.cache
def runtime_imports(source, file):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.If) and defers(node):
            node.body = [ast.Pass()]
    return list(imports_in(ast.unparse(tree), file))


def package_sources():
    paths = PACKAGE.rglob("*.py")
    sources = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in paths}
    return {**sources, "_kernels.py": ""}


def test_imports_run_one_way():
    assert find_cycle(package_sources()) is None


@pytest.mark.parametrize(
    ("file", "line", "cycle"),
    [
        ("sources/numbers.py", "from feedline.ops.select import shuffle", {"ops", "sources"}),
        ("ops/batch/pack.py", "def f():\n    import feedline.ops.group.window", {"ops/batch"}),
        ("spec/nest.py", "from feedline.spec.stack import stack", {"spec/nest"}),
    ],
)
def test_the_check_sees_a_cycle(file, line, cycle):
    sources = package_sources()
    sources[file] += f"\n{line}"
    assert cycle <= find_cycle(sources)


def test_no_folder_has_many_files():
    folders = [*PACKAGE.rglob("*/"), *(ROOT / "src" / "kernels").iterdir()]
    sizes = {
        folder.name: len({path.stem for path in folder.glob("*.*")} - {"__init__"})
        for folder in folders
        if folder.name != "__pycache__"
    }
    assert {name: size for name, size in sizes.items() if size > 20} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from feedline.ops.elementwise.map import Map",
        "from feedline import errors, dataset",
        "from feedline import Dataset",
        "import feedline.dataset.iterator",
        "import feedline",
        "from ..ops import map",
        "def f():\n    from feedline.serialization import files",
        "def f():\n    import tensorflow",
        "import torch",
    ],
)
def test_the_check_sees_each_spelling_of_an_offence(line):
    assert len(list(offences(line, "engine/plan.py"))) == 1


def test_only_the_bindings_of_the_kernels_know_python():
    files = (ROOT / "src" / "kernels").glob("*/*")
    kernels = [path for path in files if not path.parent.name.startswith("python")]
    pattern = re.compile(r'#include [<"](python/|Python|nanobind|numpy)')
    assert kernels
    assert [path.name for path in kernels if pattern.search(path.read_text())] == []
