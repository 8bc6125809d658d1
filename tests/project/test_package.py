"""The package's surface."""

import ast
import inspect
import sys
import types
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest
from common import run_python

import feedline as fl

PACKAGE = Path(fl.__file__).parent


def undocumented(module):
    """The names in the module's `__all__` for which nobody wrote a docstring."""
    return [name for name in module.__all__ if not _is_documented(module, name)]


def _is_documented(module, name):
    value = getattr(module, name)
    if inspect.isclass(value):
        # A dataclass or a namedtuple without a docstring is given its signature for one.
        return bool(value.__doc__) and not value.__doc__.startswith(f"{value.__name__}(")
    if inspect.isroutine(value) or inspect.ismodule(value):
        return bool(value.__doc__)
    return _has_string_below(module, name)  # since a constant's `__doc__` is that of its type


def _has_string_below(module, name):
    """Whether a string follows the assignment to `name`, in the module that it comes from."""
    body = ast.parse(Path(module.__file__).read_text()).body
    for statement, following in zip(body, [*body[1:], None], strict=True):
        match statement:
            case ast.ImportFrom(module=origin, names=aliases):
                for alias in aliases:
                    if (alias.asname or alias.name) == name:
                        return _has_string_below(sys.modules[origin], alias.name)
            case ast.Assign(targets=[ast.Name(id=found)]) | ast.AnnAssign(ast.Name(id=found)):
                if found == name:
                    return isinstance(following, ast.Expr) and isinstance(
                        getattr(following.value, "value", None), str
                    )
    return False


def test_the_package_is_typed():
    assert (PACKAGE / "py.typed").exists()
    assert (PACKAGE / "_kernels.pyi").exists()


@pytest.mark.parametrize("module", [fl, fl.checkpoint, fl.extend, fl.spec, fl.strings, fl.testing])
def test_public_names_are_documented(module):
    assert undocumented(module) == []


def test_the_docstring_check_fails_for_each_kind_of_name(tmp_path):
    @dataclass
    class Record:
        size: int

    @dataclass
    class Described:
        """A record."""

    class Pair(NamedTuple):
        size: int

    class Heir(Described):
        pass

    bare = {"BARE": 1, "Record": Record, "Pair": Pair, "Heir": Heir, "function": lambda: None}
    names = bare | {"DESCRIBED": 2, "Described": Described}
    (source := tmp_path / "sample.py").write_text('BARE = 1\nDESCRIBED = 2\n"""A number."""\n')
    module = types.ModuleType("sample")
    vars(module).update(names, __all__=list(names), __file__=source)
    assert undocumented(module) == list(bare)


def test_importing_loads_nothing_heavy():
    heavy = {"tensorflow", "optree", "ml_dtypes", "fsspec", "PIL", "rich", "cramjam", "cloudpickle"}
    heavy |= {"safetensors", "torch", "jax", "ray", "sqlite3", "tblib", "feedline.checkpoint"}
    heavy |= {"accelerate", "lightning", "transformers", "pyarrow", "array_record", "bracex"}
    heavy |= {"typer", "orjson", "feedline.cli"}
    code = f"import sys, feedline; print(*{heavy} & set(sys.modules))"
    assert run_python(code) == "\n"
