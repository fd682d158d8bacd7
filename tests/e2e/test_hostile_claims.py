"""A tenant's text stays text, and its size is bounded."""

import dataclasses
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest
import requests

from lab import tools
from lab.claims import Request, nic_config
from lab.daemon import NICDRA
from lab.kind.chart import MAKE
from lab.util import BUILD, DRIVER, NODE_ADDRESS, PATIENCE, ROOT, free_ports, run, wait_for

pytestmark = pytest.mark.hardware(cards=1)
ALIAS = "resource.kubernetes.io/pod-claim-name"
TEXTS = [
    "../../FORGED",
    "/tmp/FORGED",
    "a\nFORGED=1",
    "a\r\x1b[2K\x85\u2028FORGED",
    'a"} 1\nFORGED{b="\\',
    '","level":"FORGED',
    "%n%s%s%s FORGED",
    "a\0/../FORGED",
]


def assert_nothing_forged(daemon):
    assert list(daemon.folder.parent.rglob("*FORGED*")) == []
    assert "FORGED" not in json.dumps(daemon.specs())
    for line in daemon.log().splitlines():
        assert line.isprintable()
        if daemon.flags.get("log-format") == "json":
            assert json.loads(line)["level"] in ("debug", "info", "warn", "error")
        else:
            assert re.match(r"\d{4}-\d\d-\d\dT\S+ (debug|info|warn|error) ", line)


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_parameters_and_annotations_stay_text(daemon, plugin, claims, hardware, log_format):
    daemon.flags |= {"log-level": "debug", "log-format": log_format}
    daemon.start()
    for text in TEXTS:
        cases = [
            {"config": {"interface": fields}}
            for fields in (
                {"name": text},
                {"pool": text},
                {"sysctls": {f"net.ipv4.conf.IFNAME.{text}": 1}},
                {"ethtool": {"features": {text: True}}},
                {text: 1},
            )
        ]
        if "\0" not in text:
            cases.append({"annotations": {ALIAS: text}})
        for case in cases:
            error = plugin.refusal(claims.allocated(hardware.vfs[0].name, **case))
            assert error.isprintable()
    assert "FORGED" in daemon.log()
    assert daemon.records() == []

    # A NUL ends a name, so what follows is neither checked nor used.
    plugin.prepare(claims.allocated(hardware.vfs[0].name, annotations={ALIAS: TEXTS[-1]}))
    assert '"/run/nicdra/a/nic-0"' in json.dumps(daemon.specs())
    assert_nothing_forged(daemon)


@pytest.mark.k8s("1.30")  # there the call is all that the daemon knows of a claim
def test_names_on_the_wire_stay_text(daemon, plugin, claims, hardware):
    daemon.flags["log-level"] = "debug"
    daemon.start()
    good = claims.allocated(hardware.vfs[0].name)
    for text in TEXTS[:-1]:
        for field in ("name", "namespace", "uid"):
            claim = dataclasses.replace(good, **{field: text})
            assert plugin.refusal(claim).isprintable()
            plugin.unprepare_all(claim)
    assert daemon.records() == []

    # protobuf-c ends a string at a NUL, so what follows is neither checked nor used.
    plugin.prepare(dataclasses.replace(good, name=good.name + "\0/../FORGED"))
    assert [each["name"] for each in daemon.claims()] == [good.name]
    assert_nothing_forged(daemon)


def test_a_pods_name_is_only_a_label(daemon, plugin, claims, hardware, kube, sandbox):
    address = daemon.flags["http-address"] = f"127.0.0.1:{free_ports(1)[0]}"
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, requests=[Request("b-c")], name="a.1")
    pod = {"resource": "pods", "name": TEXTS[4], "uid": "u"}
    kube.patch("ResourceClaim", f"{claim.name}/status", {"status": {"reservedFor": [pod]}})
    container = sandbox(name=TEXTS[2], uid="u").start(plugin.prepare(claim).cdi_ids)
    assert all(re.fullmatch(r"NICDRA_A_1_B_C_0_[A-Z_]+", name) for name in container.env)

    with requests.Session() as session:
        session.trust_env = False
        page = session.get(f"http://{address}/metrics", timeout=PATIENCE).text
    assert r'pod="a\"} 1?FORGED{b=\"\\"' in page
    run(tools.prometheus("promtool"), "check", "metrics", input=page)
    assert_nothing_forged(daemon)


def peak_mib(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.k8s("1.30", "1.31")  # later API servers allow only 10 KiB of parameters
def test_huge_parameters_are_refused_in_little_memory(daemon, plugin, claims, hardware):
    daemon.start()
    before = peak_mib(daemon)
    for value, words in (([{}] * 200_000, "limit of"), (nested(300), "interface")):
        claim = claims.allocated(hardware.vfs[0].name, config={"interface": value})
        assert words in plugin.refusal(claim)
    assert peak_mib(daemon) - before < 24
    plugin.prepare(claims.allocated(hardware.vfs[0].name))


@pytest.mark.k8s("1.30")
def test_the_deepest_parameters_are_refused(daemon, plugin, claims, hardware):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    raw = json.dumps(nic_config({"interface": None})).replace("null", "[" * 50_000 + "]" * 50_000)
    claim.handle["vendorClaimParameters"] = {"raw": raw}
    assert "depth" in plugin.refusal(claim)


UNREADABLE = {"a NUL in a key": {"\0": 1}, "a huge number": 10**19, "many values": [0] * 70_000}
POD = {"status": {"reservedFor": [{"resource": "pods", "name": "p", "uid": "u"}]}}


@pytest.mark.k8s("1.31")
@pytest.mark.parametrize("flaw", UNREADABLE)
def test_an_unreadable_claim_does_not_keep_its_namesake_held(
    daemon, plugin, claims, hardware, sandbox, kube, flaw
):
    daemon.start()
    orphan = claims.allocated(hardware.vfs[0].name)
    pod = sandbox()
    pod.start(plugin.prepare(orphan).cdi_ids)
    kube.delete("ResourceClaim", orphan.name)
    claims.allocated(hardware.vfs[1].name, name=orphan.name, config={"x": UNREADABLE[flaw]})
    kube.patch("ResourceClaim", f"{orphan.name}/status", POD)
    assert "was replaced" in plugin.refusal(orphan)

    pod.close()
    daemon.signal(signal.SIGHUP)
    wait_for(lambda: daemon.traces(orphan.uid) == [], "the orphan to go")


@pytest.fixture
def guard(control_plane, tmp_path):
    """Runs the uninstall guard as in a pod."""
    program, account = BUILD / "nicdra-guard", "/run/secrets/kubernetes.io/serviceaccount"
    run(*MAKE, os.path.relpath(program, ROOT), timeout=3600)
    shutil.copy(control_plane.ca, tmp_path / "ca.crt")
    (tmp_path / "token").write_text(control_plane.admin_token)
    script = f'mkdir -p {account} && mount --bind "$0" {account} && exec env "$@"'
    in_pod = ["unshare", "--mount", "sh", "-c", script, tmp_path]
    server = [
        f"KUBERNETES_SERVICE_HOST={NODE_ADDRESS}",
        f"KUBERNETES_SERVICE_PORT={control_plane.port}",
    ]
    return lambda driver: run(*in_pod, *server, program, driver, "advice", check=False)


@pytest.mark.k8s("1.30", "1.31")
def test_the_guard_counts_claims_whatever_their_parameters(guard, claims, hardware, kube):
    made = [claims.allocated(hardware.vfs[0].name, config={"x": x}) for x in UNREADABLE.values()]
    assert guard(DRIVER).returncode == 0
    for claim in made:
        kube.patch("ResourceClaim", f"{claim.name}/status", POD)
    assert guard("another.example.com").returncode == 0
    refusal = guard(DRIVER)
    assert refusal.returncode == 1
    for claim in made:
        assert f"claim {claim.namespace}/{claim.name} is in use by pod p" in refusal.stdout


def aliases(pattern):
    levels = [f"a{n}: &a{n} " + pattern % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 15)]
    return "\n".join(["a0: &a0 {x: y}", *levels])


def config_maps(depth):
    """ConfigMaps that each hold the one before many times over."""
    text = '{"resourceList": []}'
    for _ in range(depth):
        again = "".join(f", k{n}: *a" for n in range(40))
        text = f"{{kind: ConfigMap, data: {{k: &a {json.dumps(text)}{again}}}}}"
    return text


def refusal_under_cap(tmp_path, text, *words):
    path = tmp_path / "input.yaml"
    path.write_text(text)
    done = run("prlimit", f"--data={128 << 20}", "--cpu=20", NICDRA, *words, path, check=False)
    assert done.returncode == 2
    *report, line = done.stderr.splitlines()
    assert not report or words == ("import",)
    return line


@pytest.mark.parametrize(
    "command",
    [["list", "--config"], ["import"], ["run", "--node-name=n", "--kubeconfig"]],
    ids=["node-config", "import", "kubeconfig"],
)
def test_yaml_bombs_are_refused_under_a_cap(tmp_path, command):
    if command[0] == "run":
        command = ["run", f"--kubelet-dir={tmp_path}", *command[1:]]
    bombs = [
        aliases("[%s]"),
        aliases("{<<: [%s]}"),
        f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 1000}]",
        "[" * 500_000,
    ]
    if command != ["import"]:  # which takes a large cluster's dump
        bombs += ["[" + "{}," * 300_000 + "]", "#" * (2 << 20)]
    for text in bombs:
        assert "limit" in refusal_under_cap(tmp_path, text, *command)


def test_config_maps_within_config_maps_are_not_opened(tmp_path):
    assert "found no device pool" in refusal_under_cap(tmp_path, config_maps(7), "import")
