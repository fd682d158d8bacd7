"""Resolves CDI IDs as a runtime does, and checks specs against the CDI project's schema."""

import functools
import json
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jsonschema

from lab.util import SHARED, Json, LabError

SCHEMA = SHARED / "cdi-schema/schema.json"


def edits(cdi_dir: Path, ids: Iterable[str]) -> dict[str, list[Any]]:
    """Return the env, deviceNodes, mounts and hooks that these IDs give a container."""
    specs = [json.loads(path.read_text()) for path in cdi_dir.glob("*.json")]
    merged: dict[str, list[Any]] = {"env": [], "deviceNodes": [], "mounts": [], "hooks": []}
    used: list[Json] = []
    for cdi_id in ids:
        matches = [
            (spec, device)
            for spec in specs
            for device in spec["devices"]
            if f"{spec['kind']}={device['name']}" == cdi_id
        ]
        if len(matches) != 1:
            raise LabError(f"{len(matches)} CDI devices in {cdi_dir} are called {cdi_id}")
        spec, device = matches[0]
        for part in [device] if spec in used else [spec, device]:
            for key, entries in part.get("containerEdits", {}).items():
                merged.setdefault(key, []).extend(entries)
        used.append(spec)
    return merged


@functools.cache
def _validator() -> Any:
    schema = json.loads(SCHEMA.read_text())
    resolver = jsonschema.RefResolver(SCHEMA.resolve().as_uri(), schema)
    return jsonschema.Draft7Validator(schema, resolver=resolver)


def schema_errors(content: bytes) -> list[str]:
    try:
        return [error.message for error in _validator().iter_errors(json.loads(content))]
    except ValueError as error:
        return [f"not JSON: {error}"]


class SpecCollector(threading.Thread):
    """Keeps the content of the specs that appear in a folder, for checking after a test.

    It polls, so call `collect` where a spec may be deleted within milliseconds.
    """

    def __init__(self, cdi_dir: Path) -> None:
        super().__init__(daemon=True)
        self.cdi_dir = cdi_dir
        self.seen: set[bytes] = set()
        self._done = threading.Event()

    def collect(self) -> None:
        try:
            names = [name for name in os.listdir(self.cdi_dir) if name.endswith(".json")]
        except OSError:
            return
        for name in names:
            try:
                self.seen.add((self.cdi_dir / name).read_bytes())
            except OSError:
                continue  # deleted meanwhile

    def run(self) -> None:
        while not self._done.wait(0.1):
            self.collect()

    def finish(self) -> set[bytes]:
        self._done.set()
        self.join()
        self.collect()
        return self.seen
