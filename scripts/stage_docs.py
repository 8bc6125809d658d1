"""Copies the manual to build/docs, with links that work on the site.

The pages are written to be read in the repository too, so some of their links leave docs/.
"""

import re
import shutil
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STAGED = ROOT / "build" / "docs"
FROM_THE_ROOT = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}


def as_path(link: re.Match[str]) -> str:
    """A link to a source file becomes that file's path, since the site does not hold it."""
    text, path = link.groups()
    if not (ROOT / path).exists():
        raise FileNotFoundError(f"the docs link to {path}, which does not exist")
    return f"`{path}`" if text == path else f"{text} (`{path}`)"


def for_the_site(markdown: str) -> str:
    for source, page in FROM_THE_ROOT.items():
        markdown = markdown.replace(f"](../{source}", f"]({page}").replace(
            f"]({source}", f"]({page}"
        )
    return re.sub(r"\[([^\]]+)\]\(\.\./([^)]+)\)", as_path, markdown.replace("](docs/", "]("))


if __name__ == "__main__":
    shutil.rmtree(STAGED, ignore_errors=True)
    shutil.copytree(ROOT / "docs", STAGED)
    for source, name in {**FROM_THE_ROOT, "LICENSE": "LICENSE"}.items():
        shutil.copy(ROOT / source, STAGED / name)
    for page in STAGED.glob("*.md"):
        page.write_text(for_the_site(page.read_text()))
