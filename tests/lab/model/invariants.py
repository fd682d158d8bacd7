"""What must hold besides the model's answers: in a container, among addresses and in the slices."""

import json

from lab import slices
from lab.model.driver import MTU, ROUTE, Driver
from lab.runtime import Container
from lab.util import NODE, wait_for


def try_start(driver: Driver, claim: int) -> Container:
    """Start a container of a prepared claim from its CDI spec."""
    [path] = driver.daemon.cdi_dir.glob(f"*{driver.claims[claim].uid}.json")
    spec = json.loads(path.read_text())
    ids = [f"{spec['kind']}={device['name']}" for device in spec["devices"]]
    return driver.pods[claim].try_start(ids)


def start(driver: Driver, claim: int) -> None:
    """A container starts with its own devices, whole and as claimed."""
    container = try_start(driver, claim)
    if container.error and claim in driver.renumbered:
        container = try_start(driver, claim)
    driver.renumbered.discard(claim)
    assert not container.error, f"claim {claim} cannot start: {container.error}"
    check_links(driver, claim)

    nics = driver.nics(claim)
    own = sorted(f"/dev/infiniband/{name}" for name in ("rdma_cm", *(nic.uverbs for nic in nics)))
    assert container.nodes == own, f"claim {claim} has {container.nodes}, and its own are {own}"
    names = [nic.rdma for nic in nics]
    variables = [value for key, value in container.env.items() if key.endswith("_RDMA_DEVICE")]
    described = [each.get("rdmaDevice") for each in container.descriptions().values()]
    assert variables == described == names, f"{names} are called {variables} and {described}"


def check_links(driver: Driver, claim: int) -> None:
    pod = driver.pods[claim]
    links = pod.links()
    for number, nic in enumerate(driver.nics(claim), 1):
        link = links.get(f"net{number}")
        assert link, f"claim {claim} has no net{number} among {list(links)}"
        index = link["link_index" if nic is driver.shared else "ifindex"]
        assert index == nic.port.index, f"claim {claim} has another device's link: {link}"
        assert link["mtu"] == MTU and "UP" in link["flags"], f"claim {claim} has {link}"
    if claim in driver.pooled:
        address = addresses(driver)[claim]
        assert f"{address}/24" in pod.addresses("net1"), f"claim {claim} lacks {address}"
        gateways = [each.get("gateway") for each in pod.ip("route", "list", ROUTE["destination"])]
        assert gateways == [ROUTE["gateway"]], f"claim {claim} has routes through {gateways}"


def addresses(driver: Driver) -> dict[int, str]:
    """Return the pool address of each prepared claim that has one."""
    found = {}
    for claim in driver.model.held & set(driver.pooled):
        path = driver.daemon.state_dir / f"claims/{driver.claims[claim].uid}.json"
        [device] = json.loads(path.read_text())["record"]["devices"]
        found[claim] = device["config"]["interface"]["addresses"][0].partition("/")[0]
    return found


def check_addresses(driver: Driver) -> None:
    found = addresses(driver)
    assert len(set(found.values())) == len(found), f"an address has two owners: {found}"


def wait_reserved(driver: Driver) -> None:
    """Each address in use is reserved for its claim, so that no other node gives it out."""
    kube = driver.plane.kube
    node = kube.get("Node", NODE)["metadata"]["uid"]
    wanted = {(ip, driver.claims[claim].name) for claim, ip in addresses(driver).items()}

    def missing() -> set[tuple[str, str]]:
        return wanted - {
            (each["metadata"]["name"], each["spec"]["parentRef"]["name"])
            for each in kube.items("IPAddress")
            if node in {owner["uid"] for owner in each["metadata"].get("ownerReferences", [])}
        }

    wait_for(lambda: not missing(), lambda: f"the reservations {missing()}")


def _untruths(driver: Driver) -> list[str]:
    published = slices.devices(driver.plane.kube)
    held = {device for claim in driver.model.held for device in driver.model.wants[claim]}
    found = []
    for vf in driver.steady:
        attributes = published.get(vf.name, {}).get("attributes", {})
        wanted = {"ifName": vf.ifname, "rdmaDevice": vf.rdma, "n": driver.counts["reload"]}
        if vf.name in held:  # It stays as it was at prepare.
            true = bool(attributes)
        elif vf.name in driver.model.barred:
            true = not attributes or not (vf.rdma or attributes["rdma"])
        else:
            true = wanted.items() <= attributes.items()
        if not true:
            said = {key: attributes.get(key) for key in wanted} if attributes else "absent"
            found.append(f"{vf.name} is {said}")
    return found


def wait_true_slices(driver: Driver) -> None:
    """The slices offer each VF as it is now, and none that the host uses."""
    wait_for(
        lambda: not _untruths(driver),
        lambda: f"true slices, with {sorted(driver.model.barred)} barred: {_untruths(driver)}",
    )
