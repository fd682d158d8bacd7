"""`nicdra qualify` on real drivers."""

import errno
import json
import re
import signal
from pathlib import Path

import pytest

from lab import faults, slices
from lab.util import wait_for
from lab.vm.hardware import Vf, vfs
from lab.vm.imitation import HELD
from lab.vm.injection import injector_in
from lab.vm.node import PLUGIN_DIR, PROGRAMS

VF = Vf("pf0", 1)
NICDRA = ("env", f"LD_LIBRARY_PATH={PROGRAMS}/lib", f"{PROGRAMS}/nicdra")
NO_GUID = "ff:ff:ff:ff:ff:ff:ff:ff"
RDMA_STEPS = ("move", "trafficClass", "memory", "loopback")
ON_IGB = {
    "passed": {
        *("vf.vlan", "vf.qos", "vf.mac", "vf.spoofCheck", "vf.trust", "vf.maxTxRateMbps"),
        *("attach", "share.macvlan", "vfio.bind", "vfio.open"),
    },
    "refused": {"vf.vlanProto", "vf.minTxRateMbps", "vf.linkState"},
}


def qualify(guest, device, status=0, wrapper=()):
    done = guest.run(*wrapper, *NICDRA, "qualify", device, "-o", "json", check=False, timeout=200)
    assert done.returncode == status, done.stdout + done.stderr
    report = json.loads(done.stdout)
    print(*(list(step.values()) for step in report["steps"]), done.stderr, sep="\n")
    return report


def having(report, result):
    return {step["name"] for step in report["steps"] if step["result"] == result}


def detail(report, name):
    return next(step["detail"] for step in report["steps"] if step["name"] == name)


def refusal(guest, device):
    done = guest.run(*NICDRA, "qualify", device, check=False)
    assert done.returncode == 3, done.stdout + done.stderr
    return done.stderr


@pytest.fixture(autouse=True)
def tidy(daemon):
    """Its teardown finds any record or pin that is left, and wants a daemon that has run."""
    yield
    if not daemon.running:
        daemon.start()


@pytest.mark.quick
def test_an_igb_vf_with_soft_roce(guest, hardware):
    hardware.set_vf(VF, "vlan 7 max_tx_rate 500")
    rdma = hardware.add_soft_roce(VF.link)
    with hardware.unchanged():
        report = qualify(guest, rdma)
    assert having(report, "passed") >= ON_IGB["passed"] | {"rdma.memory", "rdma.loopback"}
    assert having(report, "refused") >= ON_IGB["refused"]
    assert "Operation not supported" in detail(report, "vf.linkState")
    assert detail(report, "vf.maxTxRateMbps") == "600"
    assert having(report, "not-tried") >= {"vf.guid", "rdma.move"}
    assert (report["driver"], report["pfDriver"], report["rdmaMode"]) == ("igbvf", "igb", "shared")
    assert report["kernel"] == guest.sh("uname -r")


def test_soft_roce_in_exclusive_mode(guest, hardware):
    hardware.set_rdma_mode("exclusive")
    hardware.add_soft_roce(VF.link)
    with hardware.unchanged():
        table = guest.run(*NICDRA, "qualify", VF.link, timeout=200).stdout
    print(table)
    rows = dict(line.split()[:2] for line in table.splitlines() if line)
    assert {rows[f"rdma.{each}"] for each in RDMA_STEPS} == {"passed"}
    assert rows["share.macvlan"] == "not-tried"
    assert "exclusive" in guest.sh("rdma system")


def test_an_igb_pf(guest, hardware):
    with hardware.unchanged():
        report = qualify(guest, "pf1")
        assert having(report, "passed") <= {"share.macvlan", "share.ipvlan"}
        assert "qualify one of its VFs" in detail(report, "attach")
    guest.ip("address", "add", "192.0.2.1/24", "dev", "pf1v2")
    assert f"has a VF that is in use: {Vf('pf1', 2).device}" in refusal(guest, "pf1")
    hardware.set_vf_count("pf1", 0)
    with hardware.unchanged():
        report = qualify(guest, "pf1")
    assert "attach" in having(report, "passed")
    assert "vfio.bind" in having(report, "not-tried")
    assert report["firmware"]


def test_vfio_through_iommufd(guest, hardware):
    hardware.use_iommufd()
    with hardware.unchanged():
        assert having(qualify(guest, VF.link), "passed") >= {"vfio.open", "vfio.iommufd"}


def test_netdevsim(guest, hardware):
    hardware.add_netdevsim(vf_count=2)
    listed = json.loads(guest.run(*NICDRA, "list", "--all", "-o", "json").stdout)
    vf = next(each["name"] for each in listed if each["name"].endswith("netdevsim1-vf1"))
    with hardware.unchanged():
        assert having(qualify(guest, vf), "passed") >= ON_IGB["refused"] - {"vf.vlanProto"}
    guest.sh("echo 0 >/sys/bus/netdevsim/devices/netdevsim1/sriov_numvfs")
    with hardware.unchanged():
        assert "attach" in having(qualify(guest, "sim1"), "passed")


@pytest.mark.imitate("mlx5", "ice", "infiniband")
def test_an_imitated_vf(nics, guest, hardware):
    """They have no provider for libibverbs, so the verbs steps are not tried."""
    hardware.set_rdma_mode("exclusive")
    if nics.personality == "mlx5":
        nics.refuse(VF, "set_vf_trust", errno.EOPNOTSUPP, times=HELD)
    if nics.personality == "infiniband":  # A PF cannot go back from this to zeros.
        for kind in ("node_guid", "port_guid"):
            hardware.set_vf(VF, f"{kind} {NO_GUID}")
    with hardware.unchanged():
        report = qualify(guest, VF.device)
    wanted = {"attach", "vf.linkState", "vfio.bind"} | {
        "mlx5": {"vf.mac", "vf.spoofCheck", "vf.minTxRateMbps", "rdma.move"},
        "ice": {"vf.mac", "vf.vlan", "vf.vlanProto", "vf.trust"},
        "infiniband": {"vf.guid", "rdma.move"},
    }[nics.personality]
    assert having(report, "passed") >= wanted
    assert "rdma.loopback" in having(report, "not-tried")
    assert not having(report, "unconfirmed")
    assert ("vf.trust" in having(report, "refused")) == (nics.personality != "ice")


@pytest.mark.imitate("infiniband")
def test_an_imitated_pf_is_shared_through_ipoib(nics, guest, hardware):
    with hardware.unchanged():
        assert "share.ipoib" in having(qualify(guest, nics.rdma("pf1")), "passed")


def test_a_device_that_a_process_has_open_is_refused(guest, hardware):
    def while_open(command, is_open):
        pid = guest.sh(f"{command} >/dev/null 2>&1 & echo $!")
        try:
            wait_for(lambda: guest.sh(f"ls -l /proc/{pid}/fd | grep {is_open} || true"), is_open)
            return refusal(guest, VF.address)
        finally:
            guest.sh(f"kill {pid}")

    rdma = hardware.add_soft_roce(VF.link)
    server = f"ibv_rc_pingpong -d {rdma} -g 0"
    assert f"is used by a process that has {rdma} open" in while_open(server, "uverbs")

    function = f"/sys/bus/pci/devices/{VF.address}"
    group = guest.sh(f"""
        echo vfio-pci >{function}/driver_override
        echo {VF.address} >{function}/driver/unbind
        echo {VF.address} >/sys/bus/pci/drivers_probe
        basename $(readlink {function}/iommu_group)""")
    assert "a process has it open" in while_open(f"sleep inf <>/dev/vfio/{group}", "vfio")
    with hardware.unchanged():
        report = qualify(guest, VF.address)
    assert having(report, "passed") >= {"vf.vlan", "vfio.open"}
    assert "vfio.bind" in having(report, "not-tried")


def as_in_the_daemons_pod():
    """The chart's capabilities and mounts, and a runtime's defaults for the rest."""
    capabilities = ["CAP_NET_ADMIN", "CAP_SYS_ADMIN", "CAP_SYS_PTRACE"]
    binds = dict.fromkeys(("/usr", "/lib", "/lib64", "/etc", PROGRAMS, "/dev"), "ro")
    binds |= {"/sys": "rw", "/var/run/cdi": "rw", str(PLUGIN_DIR): "rslave"}
    mounts = [{"destination": "/proc", "type": "proc", "source": "proc"}]
    mounts += [
        {"destination": path, "type": "bind", "source": path, "options": ["rbind", option]}
        for path, option in binds.items()
    ]
    return {
        "ociVersion": "1.1.0",
        "root": {"path": "rootfs", "readonly": True},
        "process": {
            "args": [*NICDRA, "qualify", VF.link, "-o", "json"],
            "cwd": "/",
            "env": ["PATH=/usr/bin"],
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
        },
        "mounts": mounts,
        "linux": {
            "namespaces": [{"type": "mount"}],
            "rootfsPropagation": "rslave",
            "readonlyPaths": ["/proc/sys"],
            "resources": {"devices": [{"allow": False, "access": "rwm"}]},
        },
    }


def test_in_the_daemons_pod_it_says_what_it_may_not_open(daemon, guest, hardware, kube):
    hardware.add_soft_roce(VF.link)
    daemon.start()
    script = "mkdir -p /run/qualify/rootfs; cd /run/qualify; cat >config.json; runc run qualify"
    with hardware.unchanged():
        config = json.dumps(as_in_the_daemons_pod())
        done = guest.run("sh", "-ec", script, input=config, check=False, timeout=200)
        assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert having(report, "passed") >= ON_IGB["passed"] - {"vfio.open"}
    for name in ("rdma.memory", "rdma.loopback", "vfio.open"):
        assert name in having(report, "not-tried")
        assert "run qualify on the host" in detail(report, name)
    daemon.wait_log(f"{VF.device} is published now")
    published = slices.wait_published(kube, [vf.device for pf in ("pf0", "pf1") for vf in vfs(pf)])
    assert published[VF.device]["attributes"]["rdma"]
    assert not published[VF.device].get("taints")


def test_the_daemon_puts_a_vf_back_after_a_kill(daemon, guest, hardware, monkeypatch):
    monkeypatch.setitem(faults.THREADS, "qualify", "nicdra")
    injector = injector_in(guest)
    hardware.set_vf(VF, "vlan 7")
    daemon.start()
    with injector.armed("qualify", 0, faults.KILL):
        qualify(guest, VF.link, wrapper=injector.wrapper)
    learnt = injector.steps

    def kill_at(number):
        """Return the VF's driver and VLAN as the run has left them."""
        with hardware.unchanged():
            daemon.signal(signal.SIGSTOP)
            with injector.armed("qualify", number, faults.Fault("SIGKILL", 0, lasting=True)):
                guest.run(*injector.wrapper, *NICDRA, "qualify", VF.link, check=False, timeout=200)
            driver = guest.sh(f"readlink /sys/bus/pci/devices/{VF.address}/driver || true")
            vlan = hardware.vf_settings(VF.pf, VF.index)["vlan"]
            daemon.signal(signal.SIGCONT)
            wait_for(
                lambda: not [each for each in daemon.leftovers() if each.suffix != ".tmp"],
                "the daemon to put the VF back",
            )
        return Path(driver).name, vlan

    def kill_after(pattern, offset):
        """A first run makes more steps than later ones, so each try corrects the next."""

        def place(steps):
            found = (n for n, step in enumerate(steps, 1) if re.search(pattern, step))
            return next(found, len(steps) + 10) + offset

        number = place(learnt)
        for _ in range(8):
            left = kill_at(number)
            tried, number = number, place(injector.steps)
            if number == tried:
                return left
        pytest.fail(f"no kill came after {pattern}")

    assert kill_after("protocol 0 type 19$", 1) == ("igbvf", 3917)  # RTM_SETLINK
    assert kill_after("^write .*igbvf/unbind$", 1) == ("", 7)
    assert kill_after("^open.* /dev/vfio/vfio$", 0) == ("vfio-pci", 7)
    for number in range(1, len(learnt) + 1) if faults.WHOLE else ():
        kill_at(number)
