"""Writes the samples of a new format version or release: tests/run tests/samples/make_sample.py

A sample that exists is never written again. It stands for what nodes have on their disks.
"""

import json

import pytest

from lab import node_sample, released, rich, samples
from lab.workloads import HARDWARE, Workloads


@pytest.mark.hardware(cards=1)
def test_write_the_sample_of_the_format(daemon, plugin, claims, hardware):
    version = samples.present_version()
    if version in samples.versions():
        pytest.skip(f"format {version} has its sample")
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


@pytest.mark.hardware(**HARDWARE)
@pytest.mark.parametrize("commit", released.COMMITS)
def test_write_the_sample_of_a_release(daemon, plugin, claims, hardware, sandbox, kube, commit):
    if node_sample.path(commit).exists():
        pytest.skip(f"{commit} has its sample")
    daemon.program = released.programs(commit) / "nicdra"
    with rich.routed_rail(hardware):
        daemon.configure(rich.node_config(hardware))
        daemon.start()
        workloads = Workloads(claims, hardware, sandbox)
        workloads.launch(plugin)
        workloads.settle()
        daemon.stop()
        node_sample.save(commit, workloads, daemon, kube)
        daemon.command("release", "--all")
