"""The package's surface."""

from pathlib import Path

from common import run_python

import feedline as fl

PACKAGE = Path(fl.__file__).parent


def test_the_package_is_typed_and_its_public_names_are_documented():
    assert (PACKAGE / "py.typed").exists()
    assert (PACKAGE / "_kernels.pyi").exists()
    for module in (fl, fl.checkpoint, fl.spec, fl.testing):
        assert all(getattr(module, name).__doc__ for name in module.__all__)


def test_importing_loads_nothing_heavy():
    heavy = {"tensorflow", "optree", "ml_dtypes", "fsspec", "PIL", "rich", "cramjam", "cloudpickle"}
    heavy |= {"safetensors", "torch", "jax", "ray", "sqlite3", "tblib", "feedline.checkpoint"}
    heavy |= {"accelerate", "lightning", "transformers"}
    heavy |= {"typer", "orjson", "feedline.cli"}
    code = f"import sys, feedline; print(*{heavy} & set(sys.modules))"
    assert run_python(code) == "\n"
