"""RDMA jobs as users write them, on Soft-RoCE: rdma_cm, locked memory and the traffic class."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.claims import Request
from lab.pods import container, use_new_namespace
from lab.util import PATIENCE, wait_for
from lab.vm.hardware import Vf
from lab.vm.traffic import bind_iommufd, ping

LEFT, RIGHT = Vf("pf0", 0), Vf("pf1", 0)
POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
RESTRICTED = {
    "runAsUser": 1000,
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def until_it_connects(command):
    return f"timeout {PATIENCE:.0f} sh -c 'until {command}; do sleep 1; done'"


def cm_class(guest, device, value=None):
    """Read rdma_cm's default traffic class, after setting it if a value is given."""
    tos = "ports/1/default_roce_tos"
    setting = "" if value is None else f"echo {value} >{device}/{tos};"
    return int(
        guest.sh(
            f"cd /sys/kernel/config/rdma_cm; mkdir {device}; {setting} cat {device}/{tos}"
            f"; rmdir {device}"
        )
    )


def stable(names, size):
    digest = bytearray(hashlib.sha256(names.encode()).digest()[:size])
    digest[0] = digest[0] & 0xFE | 0x02
    return digest


def all_vfs(**fields):
    return [{"name": "all", "select": {"types": ["vf"]}, **fields}]


@pytest.mark.quick
def test_rdma_cm_connects_two_pods_in_their_traffic_class(daemon, guest, hardware, pods, pod_on):
    devices = [hardware.add_soft_roce(vf.link) for vf in (LEFT, RIGHT)]
    daemon.start(groups=all_vfs(allow={"trafficClasses": "106"}))
    with hardware.unchanged(), ThreadPoolExecutor() as background:
        server, client = (
            pod_on(vf, f"192.0.2.{n}/24", rdma={"trafficClass": 106})
            for n, vf in ((1, LEFT), (2, RIGHT))
        )
        server.wait_running()
        client.wait_running().sh(ping("192.0.2.1"))

        # rdma_cm's own messages go to queue pair 1; these are the connection's, as they arrive.
        [pin] = [
            each
            for each in guest.sh("find /var/lib/kubelet/plugins -name '*.netns'").split()
            if "192.0.2.1/" in guest.sh(f"nsenter --net={each} ip address")
        ]
        capture = background.submit(
            guest.sh,
            f"nsenter --net={pin} timeout {PATIENCE:.0f} tcpdump -Z root -nv -i net1 -Q in -c 5"
            " 'udp dst port 4791 and udp[12:4] & 0xffffff != 1' 2>/tmp/capturing",
        )
        wait_for(lambda: "listening" in guest.sh("cat /tmp/capturing || true"), "tcpdump")
        serving = background.submit(server.sh, "rping -s -a 192.0.2.1 -C 10")
        assert "rdma-ping-9" in client.sh(until_it_connects("rping -c -a 192.0.2.1 -C 10 -v"))
        serving.result()
        dscps = [int(tos, 16) >> 2 for tos in re.findall(r"tos (0x\w+)", capture.result())]
        assert dscps == [26] * 5

        bandwidth = "ib_write_bw -R -F -n 20 -s 4096 -d"
        serving = background.submit(server.sh, f"{bandwidth} {devices[0]}")
        result = client.sh(until_it_connects(f"{bandwidth} {devices[1]} 192.0.2.1"))
        assert re.search(r"(?m)^ *4096 +20 +[\d.]+", result)
        serving.result()
        pods.delete_all()
    assert [cm_class(guest, each) for each in devices] == [0, 0]


def test_a_restricted_pod_registers_large_buffers_only_with_memlock(
    daemon, control_plane, hardware, claims, pods
):
    use_new_namespace(control_plane, **{"pod-security.kubernetes.io/enforce": "restricted"})
    for vf in (LEFT, RIGHT):
        hardware.add_soft_roce(vf.link)
    daemon.start(groups=all_vfs(allow={"memlock": True}))
    test = "ib_write_bw -F -n 5 -s 8388608 -d $NICDRA_NET_NIC_0_RDMA_DEVICE -x $gid"
    gid = r"""gid=$(sed -n 's/.*"gidIndex": *\([0-9]*\).*/\1/p' /run/nicdra/*/*/device.json)"""

    def job(vf, number, script, config):
        request = Request(select={"pciAddress": vf.address})
        interface = {"interface": {"name": "net1", "addresses": [f"192.0.2.{number}/24"]}}
        template = claims.create(request, config=interface | config, template=True)
        command = ["sh", "-c", f"id -u; grep CapEff /proc/self/status; {gid}; {script}"]
        main = container("main", ["net"], command=command, securityContext=RESTRICTED)
        return pods.create(templates={"net": template}, containers=[main], restartPolicy="Never")

    def outcome(config):
        connecting = f"until {test} 192.0.2.1; do sleep 1; done"
        pair = [job(LEFT, 1, test, config), job(RIGHT, 2, connecting, config)]
        wait_for(
            lambda: pair[0].status["phase"] in ("Succeeded", "Failed"),
            lambda: f"the server to end: {[(pod.events(), pod.logs()) for pod in pair]}",
        )
        result = pair[0].status["phase"], pair[0].logs()
        pods.delete_all()
        return result

    with hardware.unchanged():
        phase, log = outcome({"rdma": {"memlock": "unlimited"}})
        assert phase == "Succeeded", log
        assert log.split()[:3] == ["1000", "CapEff:", "0" * 16]
        assert re.search(r"(?m)^ *8388608 +5 +[\d.]+", log)
        phase, log = outcome({})
        assert phase == "Failed" and "MR" in log, log


@pytest.mark.parametrize("mode", ["shared", "exclusive"])
@pytest.mark.parametrize("attach", ["pod", "none"])
def test_a_traffic_class_outlasts_the_move_and_the_hosts_comes_back(
    daemon, guest, hardware, prepared, sandbox, mode, attach
):
    hardware.set_rdma_mode(mode)
    device = hardware.add_soft_roce(LEFT.link)
    cm_class(guest, device, 32)
    daemon.start()
    for config, expected in (({"rdma": {"trafficClass": 106}}, 106), ({}, 32)):
        with prepared(LEFT.device, class_config={"attach": attach} | config) as ids:
            first = sandbox()
            for pod in (first, sandbox(first.uid)):
                pod.start(ids)
                assert cm_class(guest, device) == expected
        assert cm_class(guest, device) == 32
    assert guest.sh("ls /sys/kernel/config/rdma_cm") == ""


def test_a_stable_mac_follows_the_pod_to_another_vf(daemon, hardware, kube, claims, pods):
    daemon.start(groups=all_vfs(allow={"mac": True}))
    digest = stable(f"{kube.namespace}/db-0/net/nic-0", 6)
    for vf in (LEFT, RIGHT):
        request = Request(select={"pciAddress": vf.address})
        config = {"vf": {"mac": "stable"}, "interface": {"name": "net1"}}
        template = claims.create(request, config=config, template=True)
        pod = pods.run(name="db-0", templates={"net": template})
        assert pod.sh("cat /sys/class/net/net1/address") == digest.hex(":")
        assert hardware.vf_settings(vf.pf, vf.index)["mac"] == digest.hex(":")
        pod.delete()


@pytest.mark.imitate("mlx5")
@pytest.mark.parametrize("host_has", ["", "Global tclass=32"], ids=["unset", "set"])
def test_the_drivers_own_class_is_set_in_the_pod_and_put_back(
    nics, daemon, guest, hardware, prepared, sandbox, host_has
):
    nics.give_guids(LEFT)
    hardware.set_rdma_mode("exclusive")
    file = f"/sys/class/infiniband/{nics.rdma(LEFT)}/tc/1/traffic_class"
    if host_has:
        guest.sh(f"echo 32 >{file}")
    daemon.start()
    with prepared(LEFT.device, class_config={"rdma": {"trafficClass": 106}}) as ids:
        assert sandbox().start(ids, f"cat {file}") == "Global tclass=106"
        assert nics.rdma(LEFT) is None
    assert guest.sh(f"cat {file}") == host_has


@pytest.mark.imitate("infiniband")
def test_a_stable_guid_is_the_same_on_another_vf(nics, daemon, kube, claims, plugin):
    daemon.start(groups=all_vfs(allow={"guid": True}))
    for vf in (LEFT, RIGHT):
        claim = claims.allocated(
            vf.device, config={"vf": {"guid": "stable"}}, annotations={POD_CLAIM_NAME: "net"}
        )
        plugin.prepare(claim)
        assert nics.port_guid(vf) == int.from_bytes(stable(f"{kube.namespace}//net/nic-0", 8))
        plugin.unprepare(claim)


def test_a_container_binds_its_vf_to_iommufd(daemon, hardware, prepared, sandbox):
    hardware.use_iommufd()
    daemon.start()
    with hardware.unchanged(), prepared(LEFT.device, class_config={"attach": "vfio"}) as ids:
        nodes = sandbox().start(ids, f"{bind_iommufd()}\nls /dev/iommu /dev/vfio/devices/*")
        assert re.search(r"/dev/iommu\s+/dev/vfio/devices/vfio\d+$", nodes)
