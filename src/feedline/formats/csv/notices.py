"""Logging a guess about CSV files once, however often they are read."""

from __future__ import annotations

import logging
import os

from feedline.formats.records.text_reader import line_error
from feedline.io.names import full_name

# A function may make a dataset for each file, and those have nothing in common but their folder.
_MOST_FOR_A_FOLDER = 5

# The hashes of the evidence that has been shown, by folder and topic.
_shown: dict[tuple[str, object], dict[int, object]] = {}


def warn_once(path: str, line: int, problem: str, topic: object, evidence: bytes) -> None:
    """Logs a problem, unless this process has logged that evidence for the topic and the folder."""
    folder = os.path.dirname(full_name(path))
    shown, token = _shown.setdefault((folder, topic), {}), object()
    # Only one thread's token stays. A lock could be left held by a fork.
    if len(shown) < _MOST_FOR_A_FOLDER and shown.setdefault(hash(evidence), token) is token:
        logging.getLogger("feedline").warning("CsvDataset: %s", line_error(path, line, problem))
