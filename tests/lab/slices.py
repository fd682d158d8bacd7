"""Reads the published devices in one form, whatever the release."""

import re
from collections.abc import Iterable

from lab.control_plane import ControlPlane
from lab.kube import Kube
from lab.util import DRIVER, NODE, Json, wait_for


def attribute_name(name: str, release: str) -> str:
    """Spell an attribute for a release: on 1.30, "pciAddress" is "pci-address"."""
    if release != "1.30":
        return name
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", name.rpartition("/")[2]).lower()


def shares(plane: ControlPlane, name: str, claims: int) -> list[str]:
    """Return the names under which a cluster is offered a NIC that so many claims can share."""
    if plane.has("DRAConsumableCapacity"):
        return [name]
    return [f"{name}-share-{slot}" for slot in range(claims)]


def slices(kube: Kube, node: str = NODE) -> list[Json]:
    """Return the node's ResourceSlices of this driver."""
    return [
        each
        for each in kube.items("ResourceSlice")
        if (spec := each.get("spec", each)).get("nodeName") == node
        and DRIVER in (spec.get("driver"), spec.get("driverName"))
    ]


def devices(kube: Kube, node: str = NODE) -> dict[str, Json]:
    """Return the published devices by name, in v1's shape but with plain attribute values."""
    found = {}
    for each in slices(kube, node):
        for instance in each.get("namedResources", {}).get("instances") or []:
            values = {entry.pop("name"): entry for entry in instance.get("attributes", [])}
            found[instance["name"]] = {"attributes": values}
        for device in each.get("spec", {}).get("devices") or []:
            found[device["name"]] = device.get("basic", device)
    for device in found.values():
        typed = device.get("attributes", {})
        device["attributes"] = {name: next(iter(value.values())) for name, value in typed.items()}
    return found


def wait_published(kube: Kube, names: Iterable[str], node: str = NODE) -> dict[str, Json]:
    """Wait until exactly these devices are published, and return them as `devices` does."""
    wanted = set(names)

    def probe() -> list[dict[str, Json]] | None:
        found = devices(kube, node)
        return [found] if set(found) == wanted else None

    def difference() -> str:
        found = set(devices(kube, node))
        return f"the slices, which lack {sorted(wanted - found)} and add {sorted(found - wanted)}"

    return wait_for(probe, difference)[0]


def offered(kube: Kube) -> set[str]:
    """Return the devices that a new claim can get: those that are published with no taint."""
    return {name for name, device in devices(kube).items() if not device.get("taints")}


def wait_offered(plane: ControlPlane, names: Iterable[str], closed: Iterable[str] = ()) -> None:
    """Wait until exactly `names` are offered, and `closed` are tainted, or else withdrawn."""
    wanted = dict.fromkeys(names, False)
    if plane.has("DRADeviceTaints"):
        wanted |= dict.fromkeys(closed, True)

    def tainted() -> dict[str, bool]:
        return {name: bool(device.get("taints")) for name, device in devices(plane.kube).items()}

    wait_for(lambda: tainted() == wanted, lambda: f"the taints {wanted}, and not {tainted()}")
