"""From a user's path to the store that has it."""

from __future__ import annotations

import os
import weakref
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

from feedline.io.errors import as_own_failure
from feedline.io.names import is_url, split_archive
from feedline.io.stores.local import LOCAL
from feedline.io.stores.retries import Patience
from feedline.io.stores.store import Store


class Router:
    """Finds the store of each path. A URL goes to fsspec, with `options`."""

    def __init__(self, options: Any = None) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
        self.options = dict(options or {})
        if options:
            Patience.of(options)

    def __getstate__(self) -> dict[str, Any]:
        return {"options": self.options}

    def locate(self, path: str) -> tuple[Store, str]:
        """Returns the path's store, and the path in that store's spelling."""
        if not is_url(path):
            return LOCAL, path
        from feedline.io.stores.drivers import driver_of, open_store  # fsspec is slow to import

        with as_own_failure():
            key = store_key(path)
            if (store := self._stores.get(key)) is None:
                opened = open_store(driver_of(path), path, self.options)
                store = self._stores.setdefault(key, opened)
                if not opened.is_archive:
                    self._kept.add(store)
        return store, store.own_path(path)

    @cached_property
    def _stores(self) -> weakref.WeakValueDictionary[Hashable, Store]:
        """The stores in use. An archive is closed once it is not, since there may be thousands."""
        return weakref.WeakValueDictionary()

    @cached_property
    def _kept(self) -> set[Store]:
        return set()


def store_key(path: str) -> Hashable:
    """A value that is equal for the paths of one store. Finding it opens nothing."""
    if not is_url(path):
        return None
    from feedline.io.stores.drivers import driver_of  # fsspec is slow to import

    with as_own_failure():
        driver, (inner, archive) = driver_of(path), split_archive(path)
    scheme = inner.partition("://")[0]
    # A cache, as in `simplecache::s3://bucket`, hides which server the URL names.
    server = inner.split("/")[2] if "::" in scheme else driver._get_kwargs_from_urls(inner)
    return os.getpid(), driver, scheme, repr(server), archive  # no store survives a fork
