"""What depends on the runtime: real pods under containerd and CRI-O, in user namespaces too."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import metadata
from lab.claims import Request
from lab.pods import container
from lab.util import wait_for
from lab.vm import selinux
from lab.vm.hardware import Vf
from lab.vm.node import PLUGIN_DIR
from lab.vm.runtimes import CRIO_VARIABLE, RUNTIMES, crio_programs
from lab.vm.traffic import ping, rdma

VF, FAR = Vf("pf0", 0), Vf("pf1", 0)
INTERFACE = {"name": "net1", "addresses": ["192.0.2.1/24"]}
DESCRIPTION = "/run/nicdra/*/*/device.json"
METADATA = metadata.path("*", "*")
either_users = pytest.mark.parametrize("host_users", [True, False], ids=["host", "userns"])


@pytest.fixture(scope="module", params=RUNTIMES)
def runtime(request):
    if request.param == "crio" and not crio_programs():
        pytest.skip(f"Debian has no CRI-O: name the folder of crio and pinns in {CRIO_VARIABLE}")
    return request.param


@pytest.fixture
def claim_on(claims):
    def make(vf, **config):
        request = Request(select={"pciAddress": vf.address})
        return claims.create(request, config={"interface": INTERFACE} | config)

    return make


def doing_first(script, name, claim):
    """Return an idle container whose log is what `script` printed as it started."""
    made = container(name, [claim.name])
    return made | {"command": ["sh", "-c", f"{script}; {made['command'][-1]}"]}


def network_data(text):
    """Return the one device's networkData, on which both versions in the file must agree."""
    versions = metadata.versions(text).values()
    newer, older = (each["requests"][0]["devices"][0]["networkData"] for each in versions)
    assert newer == older
    return newer


def in_user_namespace(pod):
    return pod.sh("cat /proc/self/uid_map").split()[1] != "0"


def wait_ready(claims, claim, reason):
    def condition():
        devices = claims.status(claim.name).get("devices", [])
        found = (each for device in devices for each in device["conditions"])
        return next((it for it in found if (it["type"], it["reason"]) == ("Ready", reason)), None)

    return wait_for(condition, lambda: f"{reason}, in {claims.status(claim.name)}")


@either_users
def test_a_pod_gets_its_vf_and_gives_it_back(
    daemon, guest, hardware, claims, claim_on, pods, peer, runtime, host_users
):
    peer(FAR, "192.0.2.2/24")
    daemon.start()
    sysctl = "/proc/sys/net/ipv4/conf/{}/arp_accept"
    sysctls = {"net.ipv4.conf.IFNAME.arp_accept": "1"}
    claim = claim_on(VF, interface=INTERFACE | {"mtu": 1400, "sysctls": sysctls})
    with hardware.unchanged():
        main = doing_first(f"cat {METADATA}", "main", claim)
        main["securityContext"] = {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}}
        pod = pods.run(claim, containers=[main], hostUsers=host_users)
        started_by = {"containerd": "runc --root /run/containerd/runc/k8s.io", "crio": "crun"}
        assert pod.status["containerStatuses"][0]["containerID"].split("/")[-1] in guest.sh(
            f"{started_by[runtime]} list --quiet"
        )
        assert in_user_namespace(pod) != host_users
        assert VF.link not in guest.links()

        pod.sh(ping("192.0.2.2", "-I net1"))
        files = f"{sysctl.format('net1')} /sys/class/net/net1/mtu /sys/class/net/net1/address"
        *values, mac = pod.sh(f"cat {files}").split()
        assert values == ["1", "1400"]
        assert VF.address in pod.env().values()
        described = json.loads(pod.sh(f"cat {DESCRIPTION}"))
        assert (described["mac"], described["addresses"]) == (mac, INTERFACE["addresses"])
        expected = {"interfaceName": "net1", "ips": INTERFACE["addresses"], "hardwareAddress": mac}
        assert network_data(pod.logs()) == expected
        assert wait_ready(claims, claim, "Attached")["status"] == "True"

        pod.sh("ip address add 203.0.113.1/24 dev net1 && ip link set net1 mtu 1300 alias mine")
        pod.delete()
    assert guest.sh(f"cat {sysctl.format(VF.link)}") == "0"


def test_two_containers_share_a_nic_and_one_restarts_while_the_daemon_is_dead(
    daemon, hardware, claim_on, pods, peer
):
    peer(FAR, "192.0.2.2/24")
    daemon.start()
    claim = claim_on(VF)
    raw = {"securityContext": {"capabilities": {"add": ["NET_RAW"]}}}
    both = [doing_first(f"cat {METADATA}", name, claim) | raw for name in ("first", "second")]
    with hardware.unchanged():
        pod = pods.run(claim, containers=both)
        daemon.kill()
        pod.exec("kill 1", "first", check=False)

        def runs():
            statuses = pod.status["containerStatuses"]
            return [each["restartCount"] for each in statuses if "running" in each["state"]]

        wait_for(lambda: runs() == [1, 0], "the first container's restart")
        for name in ("first", "second"):
            pod.sh(ping("192.0.2.2", "-I net1"), name)
            assert network_data(pod.logs(name))["ips"] == INTERFACE["addresses"]
        daemon.start()
        pod.delete()


def test_a_failed_attach_gives_its_cause_and_the_container_waits(
    daemon, guest, claims, claim_on, pods, runtime
):
    daemon.start()
    claim = claim_on(VF)
    gate = container("gate", command=["sh", "-c", "until [ -e /tmp/go ]; do sleep 0.5; done"])
    main = doing_first("echo began", "main", claim)
    pod = pods.create(claim, initContainers=[gate], containers=[main])

    def gate_runs():
        statuses = pod.status.get("initContainerStatuses", [])
        return any("running" in each["state"] for each in statuses)

    wait_for(gate_runs, "the init container")
    guest.ip("address", "add", "203.0.113.1/24", "dev", VF.link)  # after prepare, before the hook
    pod.exec("touch /tmp/go", "gate", check=False)  # The container may end before this does.
    cause = f"{VF.link} has a global address"
    assert cause in pod.wait_event("AttachFailed: ")
    if runtime == "containerd":  # runc also passes on what the hook printed
        assert cause in pod.wait_event("nicdra-hook:")
    ready = wait_ready(claims, claim, "AttachFailed")
    assert ready["status"] == "False"
    assert cause in ready["message"]
    assert guest.addresses(VF.link) == ["203.0.113.1/24"]
    assert guest.sh(f"find /var/log/pods/*{pod.uid} -path '*/main/*' -size +0") == ""

    guest.ip("address", "flush", VF.link)
    assert "192.0.2.1/24" in pod.wait_running().sh("ip address show net1")
    assert pod.logs("main") == "began\n"
    assert wait_ready(claims, claim, "Attached")["status"] == "True"


@pytest.mark.parametrize("mode", ["shared", "exclusive"])
def test_rdma_works_from_a_user_namespace(daemon, hardware, claim_on, pods, mode):
    hardware.set_rdma_mode(mode)
    for vf in (VF, FAR):
        hardware.add_soft_roce(vf.link)
    daemon.start()
    with hardware.unchanged(), ThreadPoolExecutor() as background:
        # One after the other, so that neither move takes the other's number.
        server = pods.run(claim_on(VF), hostUsers=False)
        client = pods.run(claim_on(FAR, interface={"addresses": ["192.0.2.2/24"]}))
        assert in_user_namespace(server)
        assert server.rdma_nodes() == {"rdma_cm", "uverbs0"}
        server.sh(": <>/dev/infiniband/uverbs0 && : <>/dev/infiniband/rdma_cm")
        serving = background.submit(server.sh, rdma("ibv_rc_pingpong"))
        assert "20 iters in" in client.sh(rdma("ibv_rc_pingpong", "192.0.2.1"))
        serving.result()
        pods.delete_all()


@pytest.fixture
def enforcing(cluster):
    cluster.node.stop()
    selinux.enforce(cluster.guest)
    yield
    cluster.reset_before_next_test()


def test_a_container_that_selinux_confines_reads_its_files(
    enforcing, daemon, guest, claim_on, pods
):
    daemon.start()
    pod = pods.run(claim_on(VF))
    assert ":container_t:" in pod.sh("cat /proc/self/attr/current")
    assert json.loads(pod.sh(f"cat {DESCRIPTION}"))["addresses"] == INTERFACE["addresses"]
    assert network_data(pod.sh(f"cat {METADATA}"))["ips"] == INTERFACE["addresses"]

    # The labels alone let it: with those that the files would inherit, it is refused.
    folder = PLUGIN_DIR / "state"
    assert guest.sh(f"stat -c %C {folder}/claims") == selinux.KUBELET_LABEL
    paths = pod.sh(f"ls {DESCRIPTION} {METADATA}").split()
    guest.sh(f"find {folder} ! -name '*.netns' -exec chcon -h {selinux.KUBELET_LABEL} {{}} +")
    refusals = pod.exec(f"cat {' '.join(paths)}", check=False).stderr
    assert refusals.count("Permission denied") == 2, refusals
