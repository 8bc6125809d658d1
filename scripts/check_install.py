"""Installs feedline into a clean environment outside the checkout, and uses it as the README does.

Its argument is what pip gets: a wheel, or a URL such as git+file:///path/to/clone.
"""

import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def blocks_of(language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def check(requirement: str, folder: Path) -> None:
    def run(program: str, *arguments: str) -> str:
        command = [folder / "venv" / "bin" / program, *arguments]
        return subprocess.check_output(command, cwd=folder, text=True)

    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    run("pip", "install", "--quiet", "--no-compile", requirement)
    # Before torch comes, whose own dependencies could hide one that the package fails to declare.
    place = run("python", "-I", "-c", "import feedline.checkpoint; print(feedline.__file__)")
    if not Path(place.strip()).is_relative_to(folder):
        sys.exit(f"feedline was imported from {place}")
    print(run("feedline", "--version"), end="")

    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    run("pip", "install", "--quiet", "--no-compile", *groups["torch"])
    print(run("python", "-I", "-c", "\n".join(blocks_of("python"))), end="")
    [written] = folder.glob("*.tfrecord")
    arguments = "count", written.name
    counts = run("feedline", *arguments), run("python", "-m", "feedline", *arguments)
    if counts != ("1000\n", "1000\n"):
        sys.exit(f"the README's example wrote 1000 records, but the command line counts {counts}")


if __name__ == "__main__":
    given = sys.argv[1]
    with tempfile.TemporaryDirectory() as scratch:
        check(given if "://" in given else str(Path(given).resolve()), Path(scratch).resolve())
    print(f"{given} works in a clean environment")
