"""What an RDMA job needs besides its device: locked memory, a traffic class and variables."""

import json
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.claims import Request
from lab.configfs import default_class
from lab.mishaps import frozen
from lab.netns import HOST
from lab.util import run, wait_for

pytestmark = pytest.mark.hardware(cards=1)


def two_groups(hardware, first, second):
    return {
        "groups": [
            {"name": f"rail{n}", "select": {"pciAddresses": [vf.address]}, "defaults": defaults}
            for n, (vf, defaults) in enumerate(zip(hardware.vfs, (first, second), strict=False))
        ]
    }


def limit_after_start(pod, ids):
    """Only lower limits can be shown here, since a lab may lack CAP_SYS_RESOURCE."""
    seen, run_hook = [], pod.run_hook

    def run_and_look(hook, state, bundle):
        done = run_hook(hook, state, bundle)
        seen.append(resource.prlimit(json.loads(state)["pid"], resource.RLIMIT_MEMLOCK))
        return done

    pod.run_hook = run_and_look
    pod.start(ids)
    pod.run_hook = run_hook
    return seen[-1]


def test_the_largest_memlock_of_a_containers_devices_is_its_limit(
    daemon, plugin, claims, hardware, sandbox
):
    daemon.configure(two_groups(hardware, *({"rdma": {"memlock": m}} for m in ("32Ki", "48k"))))
    daemon.start()
    small, large, plain = (
        plugin.prepare(claims.allocated(vf.name)).cdi_ids for vf in hardware.vfs[:3]
    )
    pod = sandbox()
    assert limit_after_start(pod, small) == (32768, 32768)
    assert limit_after_start(pod, small + large) == (48000, 48000)
    assert limit_after_start(pod, large + small) == (48000, 48000)
    assert limit_after_start(pod, plain) == resource.getrlimit(resource.RLIMIT_MEMLOCK)


def test_a_runtime_that_would_undo_the_memlock_blocks_the_container(
    daemon, plugin, claims, hardware, sandbox
):
    daemon.start()
    vf = hardware.vfs[0]
    ids = plugin.prepare(
        claims.allocated(vf.name, class_config={"rdma": {"memlock": "32Ki"}})
    ).cdi_ids
    pod = sandbox()
    pod.process = {"rlimits": [{"type": "RLIMIT_MEMLOCK", "soft": 4096, "hard": 4096}]}
    error = pod.try_start(ids).error
    assert "rdma.memlock: the runtime's own config limits locked memory to 4096 bytes" in error
    assert vf.ifname in HOST.links()
    pod.process = {"rlimits": [{"type": "RLIMIT_MEMLOCK", "soft": 2**64 - 1, "hard": 2**64 - 1}]}
    pod.start(ids)


def test_the_traffic_class_is_set_mended_and_put_back(daemon, plugin, claims, hardware, sandbox):
    vf = hardware.vfs[0]
    tos, other = default_class(hardware, vf, 32), default_class(hardware, hardware.vfs[1], 8)
    group = {"name": "all", "select": {"types": ["vf"]}, "allow": {"trafficClasses": "0,106"}}
    daemon.configure({"groups": [group]})
    daemon.start()
    refused = claims.allocated(vf.name, config={"rdma": {"trafficClass": 192}})
    assert "192 is not allowed; allow.trafficClasses of group all is 0, 106" in plugin.refusal(
        refused
    )
    for asked in ("106", "0"):
        config = {"rdma": {"trafficClass": int(asked)}, "env": ["nccl", "ucx"]}
        claim, pod = claims.allocated(vf.name, config=config), sandbox()
        ids = plugin.prepare(claim).cdi_ids
        env = pod.start(ids).env
        assert [tos.read_text(), env["NCCL_IB_TC"], env["UCX_IB_TRAFFIC_CLASS"]] == [asked] * 3
        tos.write_text("4")
        pod.start(ids)
        assert tos.read_text() == asked
        plugin.unprepare(claim)
        assert [tos.read_text(), other.read_text()] == ["32", "8"]


def test_a_traffic_class_is_refused_where_configfs_is_not_mounted(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, class_config={"rdma": {"trafficClass": 106}})
    assert f"mount configfs at {hardware.sys}/kernel/config" in plugin.refusal(claim)
    assert daemon.traces(claim.uid) == []


def test_a_read_only_configfs_matters_only_to_a_claim_with_a_traffic_class(
    daemon, plugin, claims, hardware, sandbox
):
    folder = hardware.sys / "kernel/config/rdma_cm"
    folder.mkdir(parents=True)
    run("mount", "-t", "tmpfs", "-o", "ro", "tmpfs", folder)
    try:
        daemon.start()
        plain, asking = hardware.vfs[:2]
        sandbox().start(plugin.prepare(claims.allocated(plain.name)).cdi_ids)
        claim = claims.allocated(asking.name, class_config={"rdma": {"trafficClass": 106}})
        assert "Read-only file system" in plugin.refusal(claim)
    finally:
        run("umount", "--lazy", folder)


def test_no_class_is_written_by_a_name_that_another_device_has_too(
    daemon, plugin, claims, hardware, sandbox
):
    vf, other = hardware.vfs[:2]
    tos = default_class(hardware, vf, 32)
    daemon.start()
    claim = claims.allocated(vf.name, class_config={"rdma": {"trafficClass": 106}})
    ids = plugin.prepare(claim).cdi_ids
    (hardware.sys / f"class/infiniband_verbs/{other.uverbs}/ibdev").write_text(f"{vf.rdma}\n")
    assert f"is called {vf.rdma} too" in sandbox().try_start(ids).error
    plugin.unprepare(claim)
    assert f"is called {vf.rdma} too" in plugin.refusal(claim)
    sandbox().start(plugin.prepare(claims.allocated(vf.name)).cdi_ids)
    assert tos.read_text() == "32"


def test_a_vfio_claim_with_a_traffic_class_ends_without_configfs(daemon, plugin, claims, hardware):
    vf = hardware.vfs[0]
    hardware.bind(vf.path, "vfio-pci")
    (hardware.dev / "vfio").mkdir()
    for name in ("vfio", (vf.path / "iommu_group").resolve().name):
        (hardware.dev / "vfio" / name).symlink_to("/dev/null")
    defaults = {"attach": "vfio", "rdma": {"trafficClass": 106}}
    daemon.configure(two_groups(hardware, defaults, {}))
    daemon.start()
    claim = claims.allocated(vf.name)
    plugin.prepare(claim)
    plugin.unprepare(claim)
    assert daemon.traces(claim.uid) == []


def test_the_hosts_class_is_put_back_on_an_rdma_device_that_comes_late(
    daemon, plugin, claims, hardware, sandbox
):
    vf = hardware.vfs[0]
    default_class(hardware, vf, 32)
    daemon.start()
    claim = claims.allocated(vf.name)
    sandbox().start(plugin.prepare(claim).cdi_ids)
    hardware.remove_rdma(vf)
    with ThreadPoolExecutor() as background:
        ending = background.submit(plugin.unprepare, claim)
        wait_for(lambda: vf.ifname in HOST.links(), "the link to be back")
        with frozen(daemon):
            hardware.add_rdma(vf)
            tos = default_class(hardware, vf, 0)
        ending.result()
    assert tos.read_text() == "32"


def test_admin_access_leaves_the_traffic_class_alone(daemon, plugin, claims, hardware, sandbox):
    tos = default_class(hardware, hardware.vfs[0], 32)
    daemon.start()
    claims.kube.patch(
        "Namespace",
        claims.kube.namespace,
        {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}},
    )
    claim = claims.allocated(
        hardware.vfs[0].name,
        requests=[Request(extra={"adminAccess": True})],
        results=[{"adminAccess": True}],
        class_config={"rdma": {"trafficClass": 106}},
    )
    sandbox().start(plugin.prepare(claim).cdi_ids)
    assert tos.read_text() == "32"


def test_variables_of_the_group_and_the_class_merge_and_stay_text(
    daemon, plugin, claims, hardware, sandbox
):
    odd = 'a=b $(id) `x` %s \\ "q" é'
    defaults = {"variables": {"NCCL_IB_SL": 0, "NCCL_DEBUG": "WARN", "ODD": odd, "EMPTY": ""}}
    daemon.configure(two_groups(hardware, defaults, {}))
    daemon.start()
    vf = hardware.vfs[0]
    refused = claims.allocated(hardware.vfs[1].name, config={"variables": {"LD_PRELOAD": "x"}})
    assert "variables: only the class or the device's group may set it" in plugin.refusal(refused)
    claim = claims.allocated(vf.name, class_config={"variables": {"NCCL_DEBUG": "INFO"}})
    env = sandbox().start(plugin.prepare(claim).cdi_ids).env
    expected = {"NCCL_IB_SL": "0", "NCCL_DEBUG": "INFO", "ODD": odd, "EMPTY": ""}
    assert env.items() >= expected.items()


@pytest.mark.parametrize("one_claim", [True, False], ids=["one-claim", "two-claims"])
def test_devices_that_disagree_on_a_variable_block_only_a_container_that_has_both(
    daemon, plugin, claims, hardware, sandbox, one_claim
):
    rails = ({"variables": {"NCCL_IB_SL": n, "NCCL_DEBUG": "WARN"}} for n in (0, 1))
    daemon.configure(two_groups(hardware, *rails))
    daemon.start()
    names = [vf.name for vf in hardware.vfs[:2]]
    if one_claim:
        held = [claims.allocated(*names, requests=[Request("a"), Request("b")])]
    else:
        held = [claims.allocated(name) for name in names]
    ids = [each for claim in held for each in plugin.prepare(claim).cdi_ids]
    pod = sandbox()
    expected = f'it sets NCCL_IB_SL to "1", and the container\'s device {names[0]} sets it to "0"'
    assert expected in pod.try_start(ids).error
    assert [pod.start([each]).env["NCCL_IB_SL"] for each in ids] == ["0", "1"]


@pytest.mark.parametrize("env", ["nccl", "ucx"])
def test_an_rdma_device_renamed_after_prepare_costs_one_start(
    daemon, plugin, claims, hardware, sandbox, env
):
    daemon.start()
    vf = hardware.vfs[0]
    ids = plugin.prepare(claims.allocated(vf.name, config={"env": [env]})).cdi_ids
    daemon.stop()
    hardware.remove_rdma(vf)
    hardware.add_rdma(vf)
    pod = sandbox()
    assert "the container's next start gets the new ones" in pod.try_start(ids).error
    variable = {"nccl": "NCCL_IB_HCA", "ucx": "UCX_NET_DEVICES"}[env]
    assert pod.start(ids).env[variable].lstrip("=") == f"{vf.rdma}:1"
