"""Lets MkDocs build pages that are written to be read in the repository too."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parent.parent
FROM_THE_ROOT = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}


def on_files(files: Files, config: Any) -> Files:
    for source, page in FROM_THE_ROOT.items():
        text = (ROOT / source).read_text().replace("](docs/", "](")
        for other, its_page in FROM_THE_ROOT.items():
            text = text.replace(f"]({other}", f"]({its_page}")
        files.append(File.generated(config, page, content=text))
    files.append(File.generated(config, "LICENSE", abs_src_path=str(ROOT / "LICENSE")))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    """A link to a source file becomes that file's path, since the site does not hold it."""

    def as_path(link: re.Match[str]) -> str:
        text, path = link.groups()
        if not (ROOT / path).exists():
            raise FileNotFoundError(f"the docs link to {path}, which does not exist")
        return f"`{path}`" if text == path else f"{text} (`{path}`)"

    for source, page in FROM_THE_ROOT.items():
        markdown = markdown.replace(f"](../{source}", f"]({page}")
    return re.sub(r"\[([^\]]+)\]\(\.\./([^)]+)\)", as_path, markdown)
