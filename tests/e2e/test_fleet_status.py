"""`nicdra status` on a real API server: with real daemons, and with made-up nodes for its rules."""

import contextlib
import json
import os
import pty
import re
import subprocess

import pytest
import requests
import yaml

from lab import manifests, pieces, slices, tools
from lab.daemon import NICDRA
from lab.fleet import daemon_pod, document, publish, slice_of, status, vf
from lab.hardware import Hardware
from lab.pods import use_new_namespace
from lab.pools import MANAGER, for_pods
from lab.proxy import Proxy
from lab.proxy import status as refusal
from lab.tree import write
from lab.util import NODE, mounts_below, run, wait_for

INSTANCE_TYPE = "node.kubernetes.io/instance-type"


def problems(plane, *words):
    """Return each problem as (kind, node, rail), in order."""
    found = document(plane, *words)["problems"]
    return [(each["kind"], each.get("node"), each.get("rail")) for each in found]


def wait_problems(plane, expected):
    wait_for(lambda: problems(plane) == expected, lambda: f"{expected}:\n{status(plane).stdout}")


def rows(text):
    return [re.split(r"  +", line) for line in text.splitlines()]


def rails(count, **changes):
    return [vf(rail, index, **changes) for rail in range(count) for index in range(2)]


@pytest.fixture
def cluster(control_plane):
    """With no Node at all, since node-a would be one that lacks its peers' devices."""
    control_plane.kube.delete("Node", NODE)
    return control_plane


@pytest.mark.k8s("1.30", "1.31", "1.32", "1.33", "1.34", tools.MAIN)
@pytest.mark.hardware(cards=1)
def test_devices_holders_and_a_dead_rail_on_every_release(
    control_plane, daemon, plugin, claims, kube, hardware, release
):
    dead, shared = hardware.pfs
    hardware.set_vfs(shared, 0)
    groups = [
        {"name": "rail0", "select": {"pfNames": [dead.ifname]}},
        {"name": "storage", "select": {"ifNames": [shared.ifname]}, "share": {"claims": 3}},
    ]
    daemon.configure({"groups": groups})
    daemon.start()
    offers = slices.shares(control_plane, shared.name, 3)
    names = [*(each.name for each in dead.vfs), *offers]
    if release == "1.30":  # Its kubelet writes the slice, from what the daemon streams.
        instances = [
            {"name": name, "attributes": [{"name": "speed-mbps", "int": 100000}, group]}
            for name in names
            for group in [{"name": "group", "string": "storage" if name in offers else "rail0"}]
        ]
        model = {"driverName": "nic.dra", "namedResources": {"instances": instances}}
        kube.create({"kind": "ResourceSlice", "metadata": {"name": "a"}, "nodeName": NODE} | model)
    slices.wait_published(kube, names)
    held = for_pods(kube, claims.allocated(dead.vfs[0].name, name="held"), "trainer")
    claims.allocated(offers[-1], name="sharer")

    found = document(control_plane)
    [node] = found["nodes"]
    usable = [each for each in node["devices"] if each["state"] != "withheld"]
    assert {each["name"]: (each["rail"], each["state"], each["speedMbps"]) for each in usable} == {
        dead.vfs[0].name: ("rail0", "held", 100000),
        dead.vfs[1].name: ("rail0", "free", 100000),
        shared.name: ("storage", "held", 100000),
    }
    assert [each.get("maxClaims") for each in usable if each["name"] == shared.name] == [3]
    assert [(each["name"], each["devices"]) for each in node["claims"]] == [
        (held.name, [dead.vfs[0].name]),
        ("sharer", [shared.name]),
    ]
    assert (found["problems"], found["unread"], found["summary"]["free"]) == ([], [], 2)
    assert ("health is not known" in status(control_plane).stderr) == (release == "1.30")
    if release == "1.30":  # It has no reports.
        return

    hardware.set_carrier(dead, False)
    wait_problems(control_plane, [("unhealthy", NODE, "rail0")])
    done = status(control_plane, "--problems", check=False)
    assert done.returncode == 3
    reason = f"2 devices of {dead.ifname} are unhealthy: its PF's link {dead.ifname} has no carrier"
    assert f"{reason}; held by pod {kube.namespace}/trainer\n" in done.stdout
    assert [NODE, "unhealthy", "0/2!", "1/1"] in rows(done.stdout)
    assert [kube.namespace, "held", "trainer", NODE, dead.vfs[0].name] in rows(done.stdout)


def test_a_running_pod_and_its_link_going_down(control_plane, daemon, claims, pods):
    daemon.start()
    claim = claims.create(config={"interface": {"name": "net1"}})
    pod = pods.run(claim)
    wait_for(lambda: "Attached" in json.dumps(claims.status(claim.name)), "the claim to be ready")
    found = document(control_plane)
    [held] = found["nodes"][0]["claims"]
    assert (held["pods"], held["devices"]) == ([pod.name], claims.devices(claim.name))
    assert found["problems"] == []

    [pin] = mounts_below(daemon.state_dir)
    run("nsenter", f"--net={pin}", "ip", "link", "set", "net1", "down")
    [problem] = wait_for(lambda: document(control_plane)["problems"], "a problem")
    assert (problem["kind"], problem["claims"]) == ("claimFault", 1)
    assert "net1 is down" in problem["message"]


def test_real_nodes_are_held_to_their_peers(control_plane, make_daemon, kube):
    """Nothing is expected of them, and they have no groups."""
    with contextlib.ExitStack() as stack:
        machines = {}
        for name in (NODE, "node-b", "node-c"):
            made = Hardware.standard(cards=2, vfs=1, links=False)
            machines[name] = stack.enter_context(contextlib.closing(made))
            for pf in made.pfs:
                write(pf.path, {"current_link_width": 16})
        slow, narrow, old, _ = machines["node-b"].pfs
        write(slow.path / "net" / slow.ifname, {"speed": 25000})
        write(narrow.path, {"current_link_width": 4})
        write(old.vfs[0].path / "infiniband" / old.vfs[0].rdma, {"fw_ver": "22.31.1014"})
        machines["node-c"].remove_nic(machines["node-c"].pfs[3])
        for name, made in machines.items():
            control_plane.add_node(name)
            daemon = make_daemon(made, control_plane.kubeconfig_of(name), node_name=name).start()
            stack.callback(daemon.stop)
            slices.wait_published(kube, [each.name for each in made.vfs], name)

        found = document(control_plane)
    assert [(each["node"], each["rail"], each["message"]) for each in found["problems"]] == [
        ("node-c", "ens2f1", "has 0 devices, where 2 peers have 1"),
        ("node-b", "ens1f0", "ens1f0 runs at 25 Gb/s, where 2 peers have 100 Gb/s"),
        ("node-b", "ens1f1", "ens1f1 has PCIe x4, where 2 peers have x16"),
        ("node-b", "ens2f0", "ens2f0 has firmware 22.31.1014, where 2 peers have 22.39.1002"),
    ]
    assert [each["name"] for each in found["nodes"]] == ["node-c", "node-b", NODE]


def test_pools_a_shortfall_and_a_daemon_that_has_gone(
    control_plane, daemon, plugin, claims, kube, hardware
):
    config = pieces.per_node("198.51.100.0/24", "own", prefix=30)
    config["addressPools"] += [{"name": "small", "subnet": "192.0.2.0/30"}]
    config["groups"] = [{"name": "all", "select": {"types": ["vf"]}, "expect": {"devices": 9}}]
    daemon.configure(config)
    daemon.start()
    piece = pieces.wait_piece(kube, NODE, "own")
    for each, pool in zip(hardware.vfs, ("small", "small", "own"), strict=False):
        claim = claims.allocated(each.name, config={"interface": {"pool": pool}})
        plugin.prepare(claim)
    # Until its container starts a claim is not ready, which is no problem.
    [entry] = wait_for(lambda: claims.status(claim.name).get("devices"), "the claim's status")
    assert entry["conditions"][0]["status"] == "False"

    wait_problems(control_plane, [("shortfall", NODE, "all"), ("poolFull", None, None)])
    found = document(control_plane)
    assert found["problems"][0]["message"] == "has 8 of the 9 devices that it should"
    assert found["pools"] == [
        {"name": "small", "subnet": "192.0.2.0/30", "size": 2, "used": 2},
        {"name": "own", "subnet": "198.51.100.0/24", "pieceSize": 1, "used": 1}
        | {"pieces": 64, "piecesTaken": 1, "piecesFull": 1},
    ]
    assert found["nodes"][0]["pieces"] == [{"pool": "own", "subnet": piece, "used": 1}]
    assert ["small", "192.0.2.0/30", "2/2 (100%)", "-", "-"] in rows(status(control_plane).stdout)

    daemon.stop()
    kube.delete("ResourceSlice")  # as the kubelet does
    assert problems(control_plane) == [("noDaemon", NODE, None)]
    assert {"name": "small", "used": 2} in document(control_plane)["pools"]


def test_the_manuals_example(cluster, kube, claims):
    use_new_namespace(cluster, "team-a")
    pool = {
        "name": "storage",
        "subnet": "192.0.2.0/24",
        "first": "192.0.2.1",
        "last": "192.0.2.254",
    }
    report = {"pools": [pool | {"size": 254}]}
    dead = [
        {"name": vf(2, each)["name"], "unhealthy": "its PF's link ens2f0 has no carrier"}
        for each in (0, 1)
    ]
    slow = [vf(3, each, speedMbps=100000) for each in (0, 1)]
    publish(cluster, "gpu-1", rails(4), report)
    publish(cluster, "gpu-2", rails(4), report | {"devices": dead})
    publish(cluster, "gpu-3", rails(3), report)
    publish(cluster, "gpu-4", rails(3) + slow, report)
    for number in (0, 1):
        names = [vf(rail)["name"] for rail in range(4)]
        claim = claims.allocated(*names, pool=f"gpu-{number + 1}", name=f"rails-{number}")
        for_pods(kube, claim, f"trainer-{number}")
        # An earlier release did not label an address with its pool.
        metadata = {"name": f"192.0.2.{number + 1}", "labels": {MANAGER: "nic.dra"}}
        parent = {"group": "resource.k8s.io", "resource": "resourceclaims", "name": claim.name}
        kube.create({"kind": "IPAddress", "metadata": metadata, "spec": {"parentRef": parent}})

    command = "$ kubectl nicdra status\n"
    assert command + status(cluster).stdout == manifests.code_block("docs/status.md", command)


def test_kinds_of_node_are_not_faults(cluster):
    for number in range(4):
        publish(cluster, f"gpu-{number}", rails(4))
    for number in range(3):  # half the size, but too many for a fault
        publish(cluster, f"half-{number}", rails(2, speedMbps=200000))
    publish(cluster, "older", rails(4, device="101c", speedMbps=100000, firmware="20.1"))
    publish(cluster, "labelled", rails(3, speedMbps=100000), labels={INSTANCE_TYPE: "small"})
    publish(cluster, "fewer-cpus", rails(3), cpus=4)
    publish(cluster, "richer", rails(5))
    publish(cluster, "web", [], cpus=2)
    publish(cluster, "master", [], labels={"node-role.kubernetes.io/control-plane": ""})
    # One group has ports of two speeds on every node, and another node calls its link otherwise.
    for name in ("mixed-0", "mixed-1", "mixed-2"):
        ports = [vf(rail, group="both", speedMbps=25000 if rail else 100000) for rail in range(3)]
        publish(cluster, name, ports)
    for name, link in (("plain-0", "eth1"), ("plain-1", "eth1"), ("plain-2", "enp1")):
        publish(cluster, name, [vf(0, group=None), vf(1, group=None, pfName=link)])

    done = status(cluster, "--problems")
    assert done.stdout == "No problems.\n"
    headings = [row for row in rows(status(cluster).stdout) if row[:2] == ["NODE", "STATE"]]
    assert [row[2] for row in headings] == ["rail0", "both", "enp1"]

    publish(cluster, "lost-card", rails(3))
    publish(cluster, "silent", [])
    publish(cluster, "small-mtu", [*rails(3), vf(3, 0, maxMtu=1500), vf(3, 1, maxMtu=1500)])
    publish(cluster, "swapped", [*rails(3), vf(3, 0, device="101c"), vf(3, 1, device="101c")])
    assert problems(cluster) == [
        ("fewerDevices", "lost-card", "rail3"),
        ("fewerDevices", "silent", None),
        ("lowerMtu", "small-mtu", "rail3"),
        ("otherModel", "swapped", "rail3"),
    ]


def test_several_nodes_can_lose_the_same_card(cluster):
    for number in range(15):
        publish(cluster, f"gpu-{number}", rails(4 if number % 5 else 3))
    assert problems(cluster) == [("fewerDevices", f"gpu-{n}", "rail3") for n in (0, 5, 10)]


def test_of_two_nodes_the_lesser_is_named(cluster):
    publish(cluster, "one", rails(2))
    publish(cluster, "two", rails(1, speedMbps=100000, firmware="1.0"))
    assert problems(cluster) == [("fewerDevices", "two", "rail1"), ("lowerSpeed", "two", "rail0")]


def test_what_nodes_and_claims_report(cluster, kube, claims):
    def kind(name):
        return {"nic.dra/peers": name}

    withheld = {"name": "x", "withheld": "is used by the host", "attributes": {"group": "rail1"}}
    cordoned = {"name": vf(0)["name"], "cordoned": True}
    pool = {"name": "p", "subnet": "10.0.0.0/24", "first": "10.0.0.0", "last": "10.0.0.255"}
    publish(cluster, "closed", rails(1), {"devices": [withheld, cordoned]}, kind("a"))
    publish(cluster, "pieceless", rails(1), {"pools": [pool | {"size": 2, "pieces": 4}]}, kind("b"))
    for name in ("crashing", "down", "busy", "rewriting"):
        publish(cluster, name, rails(1), labels=kind(name))
    dead = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    kube.patch("Node", "down/status", {"status": dead})
    # Older generations come before and after the newest, of which one slice is missing.
    newest = {"generation": 3, "resourceSliceCount": 2}
    kube.create(slice_of("rewriting", [vf(5)], pool=newest, suffix="b"))
    kube.create(slice_of("rewriting", [vf(6)], pool={"generation": 2}, suffix="c"))

    daemon_pod(cluster, "nicdra-x", "crashing")
    state = {"name": "nicdra", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    kube.patch("Pod", "nicdra-x/status", {"status": {"containerStatuses": [state]}})

    claims.allocated("gone", pool="busy")
    lost = claims.allocated(vf(0)["name"], pool="busy")
    condition = {"type": "Ready", "status": "False", "reason": "LinkLost", "message": "it has gone"}
    entry = {"driver": "nic.dra", "pool": "busy", "device": vf(0)["name"]}
    entry["conditions"] = [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
    kube.patch("ResourceClaim", f"{lost.name}/status", {"status": {"devices": [entry]}})

    found = document(cluster)
    assert [(each["kind"], each["node"], each["message"]) for each in found["problems"]] == [
        ("vanished", "busy", "gone is allocated, but no longer published"),
        ("claimFault", "busy", f"{vf(0)['name']}: it has gone"),
        ("nodeNotReady", "down", "the Node is not ready, so what it says may be out of date"),
        (
            "noDaemon",
            "crashing",
            f"the daemon's pod {kube.namespace}/nicdra-x is not ready: CrashLoopBackOff",
        ),
        ("noPiece", "pieceless", "has no piece of pool p"),
        ("withheld", "closed", "offers no device: x is used by the host"),
        ("incomplete", "rewriting", "has published 1 of its 2 slices"),
    ]
    nodes = {each["name"]: each for each in found["nodes"]}
    assert [each["rail"] for each in nodes["rewriting"]["devices"]] == ["rail5"]
    assert ["closed", "withheld", "1/2c", "-~"] in rows(status(cluster, "closed").stdout)
    assert yaml.safe_load(status(cluster, "-o", "yaml").stdout) == found
    assert document(cluster, "--driver-name=other.dra")["problems"] == []


def test_filters(cluster, kube, claims):
    for name in ("a-1", "a-2", "b-1"):
        publish(cluster, name, rails(2), labels={"rack": name[0]})
    publish(cluster, "b-2", [vf(0, 0), vf(0, 1)], labels={"rack": "b"})
    claims.allocated(vf(1)["name"], pool="a-2")

    def shown(*words):
        found = document(cluster, *words)
        return [each["name"] for each in found["nodes"]], len(found["problems"])

    assert shown() == (["b-2", "a-1", "a-2", "b-1"], 1)
    assert shown("b-2", "a-1") == (["b-2", "a-1"], 1)  # Its peers are still the whole cluster.
    assert shown("-l", "rack in (a, c)") == (["a-1", "a-2"], 0)
    assert shown("--group", "rail0") == (["a-1", "a-2", "b-1", "b-2"], 0)
    assert shown("-n", kube.namespace) == (["a-2"], 0)
    assert shown("-n", kube.namespace, "--group", "rail0") == ([], 0)
    assert shown("--problems") == (["b-2"], 1)
    assert document(cluster, "--group", "rail1")["summary"]["devices"] == 6
    device = ["a-2", vf(1)["name"], "rail1", "ens1f0", "400 Gb/s", "28.39.1002", "held"]
    assert device in rows(status(cluster, "a-2").stdout)

    for words, code, message in (
        (["c-1"], 1, 'there is no node "c-1"'),
        (["--group=rail9"], 1, 'no node has the group or rail "rail9"'),
        (["-l", "rack in (&watch=1"], 2, "--selector: "),
        (["-n", "../x"], 2, "is not the name of a namespace"),
    ):
        done = status(cluster, *words, check=False)
        assert (done.returncode, done.stdout, message in done.stderr) == (code, "", True), done


def on_terminal(plane, **variables):
    ours, theirs = pty.openpty()
    argv = [NICDRA, "status", "--kubeconfig", plane.admin_kubeconfig]
    with subprocess.Popen(argv, stdout=theirs, env={"TERM": "xterm"} | variables):
        os.close(theirs)
        output = b""
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while data := os.read(ours, 4096):
                output += data
    os.close(ours)
    return output.decode()


def test_a_nodes_text_stays_text_and_colour_is_for_terminals(cluster):
    evil = "a\x1b[2J\x9b\r\n\u202e%s\x7fz"
    report = {
        "devices": [{"name": vf(0)["name"], "unhealthy": evil}],
        "shortfalls": [{"group": evil, "found": 1, "expected": 2}],
        "pools": [{"name": evil, "subnet": evil, "first": "::1", "last": "::2", "size": 2}],
    }
    publish(cluster, "evil", [vf(0, group=evil, pfName=evil, firmware=evil)], report)
    publish(cluster, "garbled", rails(1), "[not a report")

    for words in ([], ["evil"], ["-o", "json"], ["-o", "yaml"]):
        done = status(cluster, *words)
        assert "a?[2J???????%s?z" in done.stdout
        assert (done.stdout + done.stderr).replace("\n", "").isprintable()
        assert "the report of node garbled is left out" in done.stderr
    plain = status(cluster).stdout.replace("\n", "\r\n")
    coloured = on_terminal(cluster)
    assert coloured != plain == re.sub(r"\x1b\[[0-9;]+m", "", coloured)
    assert on_terminal(cluster, NO_COLOR="1") == on_terminal(cluster, TERM="dumb") == plain


def test_a_large_fleet_fits_a_page_and_outlasts_a_busy_server(cluster, kube, claims):
    for number in range(230):
        publish(cluster, f"n-{number}", [vf(0, firmware="1.0" if number % 5 else "0.9"), vf(1)])
    for number in range(25):
        claims.allocated(vf(1)["name"], pool=f"n-{number}")
    text = status(cluster).stdout
    assert text.startswith("0 errors, 46 warnings. 230 nodes with 460 devices: 435 free, 25 held,")
    assert len(text.splitlines()) < 40
    assert "warning  n-0 and 45 more  rail0  ens0f0 has firmware 0.9, where 184 peers" in text
    assert ["rail1", "230", "230", "205", "25", "0"] in rows(text)
    assert [kube.namespace, "25", "25", "25"] in rows(text)
    assert len(status(cluster, "--all").stdout.splitlines()) > 46 + 230 + 25

    def compact():
        """Have the real server forget the moment of the list."""
        publish(cluster, "zz-late", [vf(0, firmware="1.0"), vf(1)])
        revision = kube.get("Node", "zz-late")["metadata"]["resourceVersion"]
        with requests.Session() as session:
            session.trust_env = False
            url = f"http://127.0.0.1:{cluster._etcd_port}/v3/kv/compaction"
            session.post(url, json={"revision": revision}, timeout=60).raise_for_status()
        cluster.restart_apiserver()  # Its cache would remember.

    answers = []

    def after_compaction(exchange):
        if not kube.find("Node", "zz-late"):
            compact()
        with exchange.ask_server() as reply:
            answers.append(reply.status)
            exchange.answer(reply.status, reply.read(), {"Retry-After": 1})

    with contextlib.closing(Proxy(cluster)) as proxy:
        proxy.token_file.write_text(cluster.admin_token)
        proxy.fail(after_compaction, "resourceslices.*continue=")
        proxy.fail(refusal(429, {"Retry-After": 1}), "resourceclaims", times=2)
        found = json.loads(status(cluster, "-o", "json", kubeconfig=proxy.kubeconfig).stdout)
        assert [found["summary"][key] for key in ("nodes", "devices", "held")] == [231, 462, 25]
        assert [each for each in answers if each != 429] == [410, 200, 200]
        assert proxy.requests("^GET ") == proxy.requests()

        proxy.heal()
        proxy.fail(refusal(500), "resourceslices.*continue=")
        done = status(cluster, kubeconfig=proxy.kubeconfig, check=False)
        assert (done.returncode, done.stdout) == (1, "")
        assert "list resourceslices: the API server answered 500" in done.stderr


def test_the_shipped_role_is_enough_and_a_lacking_right_is_named(cluster, kube, claims, request):
    publish(cluster, "one", rails(1))
    claims.allocated(vf(0)["name"], pool="one", name="mine")
    role = kube.get("ClusterRole", "nicdra-reader")
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"get", "list"}
    name = f"operator-{kube.namespace}"
    certificate, key = cluster.certificate(name, f"/CN={name}")
    user = {"client-certificate": str(certificate), "client-key": str(key)}
    kubeconfig = cluster.write_kubeconfig(name, user)

    def attempt(*words):
        return status(cluster, *words, kubeconfig=kubeconfig, check=False)

    done = attempt()
    assert (done.returncode, done.stdout) == (4, "No problems in what could be read.\n")
    assert re.findall("you lack the right to (.*)", done.stderr) == [
        "list nodes in the core group",
        "list resourceslices in the group resource.k8s.io",
        "list resourceclaims in the group resource.k8s.io",
        "list pods in the core group",
        "list ipaddresses in the group networking.k8s.io",
    ]

    # A tenant may see the slices, and its own namespace.
    cluster.kubectl("create", "clusterrole", name, "--verb=list", "--resource=resourceslices")
    request.addfinalizer(lambda: kube.delete("ClusterRole", name))
    cluster.kubectl("create", "clusterrolebinding", name, "--clusterrole", name, "--user", name)
    cluster.kubectl("create", "rolebinding", name, "--clusterrole=nicdra-reader", "--user", name)
    wait_for(lambda: "mine" in attempt("-n", kube.namespace).stdout, "the bindings to take effect")
    done = attempt("-n", kube.namespace)
    assert (done.returncode, ["one", "ok", "?/2"] in rows(done.stdout)) == (4, True)
    assert "free" not in json.loads(attempt("-o", "json").stdout)["summary"]

    kube.delete("ClusterRoleBinding", name)
    binding = ["clusterrolebinding", name, "--clusterrole=nicdra-reader", "--user", name]
    cluster.kubectl("create", *binding)
    request.addfinalizer(lambda: kube.delete("ClusterRoleBinding", name))
    wait_for(lambda: attempt().returncode == 0, "the binding to take effect")
    assert attempt().stdout == status(cluster).stdout
