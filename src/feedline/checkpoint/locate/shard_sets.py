"""Checkpoints of several files that each stand alone, and are joined only by their names."""

import re
from collections.abc import Sequence

from feedline.io.paths import split_query
from feedline.io.storage import Storage

ANY_SHARD = "-?????-of-?????"

_SHARD = re.compile(r"(.*)-[0-9]{5}-of-([0-9]{5})(\.safetensors|)", re.DOTALL)


def set_of(path: str) -> str:
    """A glob of the file and the other shards of its set."""
    found = _SHARD.fullmatch(path)
    return f"{found[1]}-?????-of-{found[2]}{found[3]}" if found else path


def other_shards(paths: Sequence[str], storage: Storage) -> tuple[list[str], list[str]]:
    """Returns the other shards that the paths' names imply: the existing, and the missing."""
    sets = {
        (*found.groups(), query)
        for path, query in map(split_query, paths)
        if (found := _SHARD.fullmatch(path))
    }
    given, there, missing = set(paths), [], []
    for name, count, suffix, query in sorted(sets):
        # V1 counts from 0. safetensors mostly count from 1, but some from 0, or have both ends.
        numbers = range(int(count) + bool(suffix))
        shards = [f"{name}-{number:05}-of-{count}{suffix}{query}" for number in numbers]
        others = [shard for shard in shards if shard not in given]
        exists = dict(zip(others, storage.are_files(others), strict=True))
        if suffix:
            shards = shards[:-1] if exists.get(shards[0], True) else shards[1:]
        there += [shard for shard in others if exists[shard]]
        missing += [shard for shard in shards if not exists.get(shard, True)]
    return there, missing
