"""The row about `nicdra import`, on dumps of a growing size."""

import json
from statistics import median

import yaml

from bench.overview import MEASURES, measure
from bench.stage import Stage
from bench.table import OURS, Line, number
from lab.daemon import NICDRA
from lab.importing import attachment, imported, sriov
from lab.util import Json, LabError, scratch

RESOURCES = 8
NAMESPACE_SIZE = 10


def _network(index: int) -> Json:
    """Return a definition with a VLAN and a range of its own, as kubectl dumps it."""
    subnet = f"10.{index // 256}.{index % 256}"
    routes = [{"dst": "198.51.100.0/24", "gw": f"{subnet}.1"}]
    ipam = {"type": "whereabouts", "range": f"{subnet}.0/24", "routes": routes}
    plugins = [
        {"type": "sriov", "vlan": 1 + index % 4094, "ipam": ipam},
        {"type": "tuning", "mtu": 9000},
    ]
    made = attachment(
        {"cniVersion": "1.0.0", "name": f"net-{index}", "plugins": plugins},
        f"intel.com/rail{index % RESOURCES}",
        f"net-{index}",
        f"team-{index // NAMESPACE_SIZE}",
    )
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(made)}
    made["metadata"]["annotations"] |= applied
    made["metadata"] |= {"creationTimestamp": "2026-01-01T00:00:00Z", "uid": f"{index:036}"}
    return made


def _dump(count: int) -> str:
    rails = sriov(**{f"rail{n}": {"pfNames": [f"ens{n}f0"]} for n in range(RESOURCES)})
    config = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"config.json": json.dumps(rails)}}
    items = [config, *map(_network, range(count))]
    return yaml.dump({"apiVersion": "v1", "kind": "List", "items": items}, Dumper=yaml.CSafeDumper)


def import_dumps(stage: Stage) -> list[Line]:
    lines, path = [], scratch("dump") / "dump.yaml"
    for count in stage.sizes.dumps:
        path.write_text(text := _dump(count))
        result = imported(text=text, flags=["--strict"])
        made = len(result.config["addressPools"]), len(result.classes) - RESOURCES
        if made != (count, count):
            raise LabError(f"{count} networks gave these numbers of pools and classes: {made}")
        runs = [measure([NICDRA, "import", path]) for _ in range(stage.sizes.rounds)]
        for index, unit in enumerate(MEASURES):
            samples = [each[index] for each in runs]
            title = f"`import`, {count:,} networks in {number(len(text) / 2**20)} MiB, {unit}"
            remark = f"{number(median(samples) / count * 1000)} for each thousand"
            lines.append(Line(title, {OURS: samples}, remark))
    return lines
