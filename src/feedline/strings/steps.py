"""The steps that turn strings into ids."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._kernels import WordTable
from feedline.spec.arguments import checking
from feedline.spec.arrays import is_foreign_array, to_array
from feedline.strings.chain import IdChain, IdStep
from feedline.strings.values import LARGEST_ID, Rule, bounded
from feedline.tags import stored

_WORDS_SHOWN = 4


@stored("HashBucket")
@dataclass(frozen=True)
class HashBucket(IdStep):
    """Hashes each string to an int64 below `num_buckets`, as `tf.strings.to_hash_bucket_fast` does.

    A `str` is hashed as UTF-8. Dense, ragged and sparse values keep their shapes.
    """

    num_buckets: int

    def __post_init__(self) -> None:
        with checking("HashBucket"):
            vars(self)["num_buckets"] = bounded(self.num_buckets, "num_buckets", 1)

    @property
    def _rule(self) -> Rule:
        return Rule(None, self.num_buckets)


def to_hash_bucket_fast(values: Any, num_buckets: int, name: str | None = None) -> Any:
    """Hashes each string to an int64 below `num_buckets`, as `tf.strings.to_hash_bucket_fast` does.

    Args:
        values: A `bytes` or `str`, a list or an array of them, a RaggedTensor or a SparseTensor.
        num_buckets: How many ids there are.
        name: A name for this call, for errors.

    Returns:
        The ids, in the form and shape of `values`.
    """
    with checking(name or "to_hash_bucket_fast"):
        return IdChain([HashBucket(bounded(num_buckets, "num_buckets", 1))]).ids_like(values)


@stored("Vocabulary")
@dataclass(frozen=True, init=False, repr=False)
class Vocabulary(IdStep):
    """Replaces each word by its index in `words`, as `tf.lookup.StaticVocabularyTable` does.

    Dense, ragged and sparse values keep their shapes. The ids are int64.

    Args:
        words: Different strings, or different integers. A `str` stands for its UTF-8 bytes.
        num_oov_buckets: An unknown word is hashed to one of so many ids, which follow the words'.
        default_value: The id of an unknown word if there are no such buckets.
    """

    words: tuple[bytes, ...] | tuple[int, ...]
    num_oov_buckets: int
    default_value: int

    def __init__(
        self,
        words: Iterable[bytes | str] | Iterable[int],
        num_oov_buckets: int = 0,
        default_value: int = -1,
    ) -> None:
        with checking("Vocabulary"):
            known = _as_words(words)
            buckets = bounded(num_oov_buckets, "num_oov_buckets", 0, LARGEST_ID - len(known))
            default = bounded(default_value, "default_value", -LARGEST_ID - 1)
            table = _table_of(known)
        vars(self).update(words=known, num_oov_buckets=buckets, default_value=default, _table=table)

    @property
    def _rule(self) -> Rule:
        return Rule(vars(self)["_table"], self.num_oov_buckets, self.default_value)

    @property
    def _reads_integers(self) -> bool:
        return isinstance(self.words[0], int)

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.words, self.num_oov_buckets, self.default_value)

    def __repr__(self) -> str:
        shown = list(map(repr, self.words[:_WORDS_SHOWN]))
        if len(self.words) > _WORDS_SHOWN:
            shown.append(f"... {len(self.words):,} in all")
        return (
            f"Vocabulary(words=[{', '.join(shown)}], num_oov_buckets={self.num_oov_buckets}, "
            f"default_value={self.default_value})"
        )


def _as_words(given: Any) -> tuple[Any, ...]:
    if isinstance(given, bytes | str | Set | Mapping) or not isinstance(given, Iterable):
        raise TypeError(
            f"words must be a list, whose order gives the ids, not {type(given).__name__}. For a "
            "file with a word on each line, pass Path(name).read_bytes().splitlines()"
        )
    is_array = isinstance(given, np.ndarray) or is_foreign_array(given)
    words = to_array(given).tolist() if is_array else list(given)
    if not words:
        raise ValueError("words is empty; to hash every string, use HashBucket")
    kinds = set(map(type, words))
    if all(issubclass(kind, bytes | str) for kind in kinds):
        return tuple([word.encode() if isinstance(word, str) else bytes(word) for word in words])
    if all(issubclass(kind, int | np.integer) for kind in kinds):
        return tuple([bounded(word, "a word", -LARGEST_ID - 1) for word in words])
    names = " and ".join(sorted(kind.__name__ for kind in kinds))
    raise TypeError(f"words must be all strings or all integers, not {names}")


def _table_of(words: tuple[Any, ...]) -> WordTable:
    texts = tuple([b"%d" % word for word in words]) if isinstance(words[0], int) else words
    table = WordTable(texts)
    firsts = Rule(table, 0).ids_of(texts)
    if len(repeats := np.flatnonzero(firsts != np.arange(len(words)))):
        at = repeats[0]
        raise ValueError(f"{words[at]!r} is both word {firsts[at]} and word {at}; list it once")
    return table
