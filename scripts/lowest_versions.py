"""Prints pip's requirements for the lowest version that is allowed of each required dependency."""

import re
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
# A name, its lower bound, any other bounds, and an environment marker.
REQUIREMENT = re.compile(r"([\w.\[\]-]+)\s*>=\s*([\w.]+)\s*(?:,[^;]*)?(;.*)?")


def pin(requirement: str) -> str:
    if not (match := REQUIREMENT.fullmatch(requirement)):
        sys.exit(f"cannot tell the lowest version of {requirement!r}. Start it with name>=version.")
    name, version, marker = match.groups("")
    return f"{name}=={version}{marker}"


if __name__ == "__main__":
    for requirement in tomllib.loads(PYPROJECT.read_text())["project"]["dependencies"]:
        print(pin(requirement))
