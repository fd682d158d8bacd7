"""Shares tests out among labs that run side by side: each takes the next batch that is free."""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

VARIABLE = "NICDRA_TURNS"  # a folder that all the labs see
T = TypeVar("T")


def wanted() -> bool:
    return VARIABLE in os.environ


def take(items: Iterable[T], batch_of: Callable[[T], str]) -> Iterator[T]:
    """Yield the batches that this lab is first to reach. Every lab must be given the same items."""
    folder = Path(os.environ.pop(VARIABLE))  # a pytest that a test starts takes no part
    for number, (name, batch) in enumerate(itertools.groupby(items, batch_of)):
        try:
            (folder / f"{number}-{hashlib.sha256(name.encode()).hexdigest()}").mkdir()
        except FileExistsError:
            continue
        yield from batch
