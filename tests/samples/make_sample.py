"""Writes the sample of a new format version: tests/run tests/samples/make_sample.py

A sample that exists is never written again. It stands for what nodes have on their disks.
"""

import json

import pytest

from lab import rich, samples


@pytest.mark.hardware(cards=1)
def test_write_the_sample(daemon, plugin, claims, hardware):
    version = samples.present_version()
    assert version not in samples.versions()
    with rich.routed_rail(hardware):
        daemon.configure(rich.node_config(hardware))
        daemon.start()
        plugin.prepare(rich.claim(claims, hardware, "fabric"))
    neutral = {local: usual for usual, local in samples.local_values(daemon).items()}
    record = samples.translate(daemon.records()[0], neutral)["record"]
    spec = samples.translate(next(daemon.cdi_dir.glob("*.json")), neutral)

    folder = samples.FOLDER / f"v{version}"
    folder.mkdir()
    (folder / "record.json").write_text(samples.record_file(version, record))
    (folder / "spec.json").write_text(json.dumps(spec, indent=1) + "\n")
