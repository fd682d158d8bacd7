"""/metrics, /healthz and /readyz, with a real Prometheus."""

import contextlib
import json
import os
import re
from pathlib import Path

import pytest
import requests
import yaml

from lab import manifests, tools
from lab.claims import Request
from lab.pods import container
from lab.pools import pools
from lab.tree import write
from lab.util import PATIENCE, ROOT, Service, free_ports, run, scratch, wait_for

MONITORING = ROOT / "manifests/monitoring"


def get(address, path, **query):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(f"http://{address}{path}", params=query, timeout=PATIENCE)


@pytest.fixture
def address(daemon):
    daemon.flags["http-address"] = f"127.0.0.1:{free_ports(1)[0]}"
    return daemon.flags["http-address"]


@pytest.fixture
def query(address):
    """Asks a Prometheus that scrapes the daemon; returns the labels and value of each result."""
    folder, own = scratch("prometheus"), f"127.0.0.1:{free_ports(1)[0]}"
    job = {"job_name": "nicdra", "static_configs": [{"targets": [address]}]}
    config = {"global": {"scrape_interval": "2s"}, "scrape_configs": [job]}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    server = Service(folder / "prometheus.log")
    flags = [f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"]
    server.spawn([tools.prometheus("prometheus"), *flags, f"--web.listen-address={own}"])
    server.wait_until(lambda: "ready to receive" in server.log(), "Prometheus was ready")

    def ask(expression):
        reply = get(own, "/api/v1/query", query=expression)
        assert reply.ok, reply.text
        return [
            (each["metric"], float(each["value"][1])) for each in reply.json()["data"]["result"]
        ]

    yield ask
    server.kill()


def test_prometheus_sees_what_a_pods_nic_is_doing(daemon, address, query, claims, pods, hardware):
    vf = hardware.vfs[0]
    write(vf.path / f"infiniband/{vf.rdma}/ports/1/counters", {"port_xmit_data": 1234})
    pf = vf.pf
    counters = {"symbol_error": 7, "port_xmit_wait": 8, "link_downed": 9, "port_rcv_errors": "N/A"}
    write(pf.path / f"infiniband/{pf.rdma}/ports/1/counters", counters)
    write(pf.path / f"infiniband/{pf.rdma}/ports/1/hw_counters", {"np_cnp_sent": 10})
    write(pf.path / f"net/{pf.ifname}/statistics", {"rx_errors": 11})
    groups = [
        {"name": "rail0", "select": {"pfNames": [pf.ifname]}, "expect": {"devices": 2}},
        {"name": "gone", "select": {"pfNames": ["gone0"]}, "expect": {"devices": 3}},
    ]
    per_node = {"subnet": "198.51.100.0/24", "perNode": {"prefix": 29, "gatewayIndex": 1}}
    elsewhere = per_node | {"subnet": "203.0.113.0/24", "nodeSelector": {"rack": "z"}}
    all_pools = pools(shared={"subnet": "192.0.2.0/24"}, cut=per_node, elsewhere=elsewhere)
    daemon.configure({"groups": groups, **all_pools})
    daemon.start()
    config = {"interface": {"name": "net1", "addresses": ["192.0.2.1/24"]}}
    claim = claims.create(Request(select={"pciAddress": vf.address}), config=config)
    pod = pods.run(claim, containers=[container("idle"), container("worker", [claim.name])])
    pod.sh("ping -c 3 -s 1000 -W 1 -I net1 192.0.2.255 || true", "worker")

    [(labels, _)] = wait_for(
        lambda: query('nicdra_device_transmit_bytes_total{container!=""} > 3000'), "the traffic"
    )
    assert [labels[key] for key in ("namespace", "pod", "container", "claim", "device")] == [
        pod.namespace,
        pod.name,
        "worker",
        claim.name,
        vf.name,
    ]
    [(labels, value)] = query('nicdra_device_rdma_total{container="worker"}')
    assert (labels["rdma_port"], labels["counter"], value) == (
        f"{vf.rdma}:1",
        "port_xmit_data",
        1234,
    )
    states = {labels["state"]: value for labels, value in query("nicdra_devices > 0")}
    assert states == {"free": 7, "claimed": 1, "withheld": 4}
    assert query('nicdra_call_duration_seconds_count{call="prepare"}')[0][1] >= 1
    assert query('nicdra_api_requests_total{method="POST",code="201"}')

    def by(label, metric):
        return {labels[label]: value for labels, value in query(metric)}

    port = f'{{device="{pf.name}",port="1",ifname="{pf.ifname}",group="rail0"}}'
    assert by("counter", "nicdra_port_errors_total" + port) == {"symbol_error": 7, "rx_errors": 11}
    congestion = by("counter", "nicdra_port_congestion_total" + port)
    assert congestion == {"port_xmit_wait": 8, "np_cnp_sent": 10}
    assert by("device", "nicdra_port_link_losses_total") == {pf.name: 9}
    assert by("group", "nicdra_group_devices_missing") == {"rail0": 0, "gone": 3}
    wait_for(lambda: by("pool", "nicdra_pool_piece_held") == {"cut": 1}, "the node's piece")
    assert by("pool", "nicdra_pool_pieces") == {"cut": 32}
    assert by("scope", "nicdra_pool_addresses") == {"cluster": 254, "node": 5}
    assert by("pool", "nicdra_pool_addresses_used") == {"shared": 1, "cut": 0}

    text = get(address, "/metrics").text
    run(tools.prometheus("promtool"), "check", "metrics", input=text)
    used = set(re.findall(r"nicdra_\w+", (MONITORING / "alerts.yaml").read_text()))
    assert used <= set(re.findall(r"^nicdra_\w+", text, re.MULTILINE))
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            filled = re.sub(r"\$(node|namespace)", ".*", target["expr"])
            filled = filled.replace("$__rate_interval", "1m")
            wait_for(lambda filled=filled: query(filled), f"a result of {filled}")


def test_probes_and_errors(daemon, address, plugin, claims):
    daemon.configure({})
    daemon.start()
    assert get(address, "/healthz").status_code == 200
    unready = get(address, "/readyz")
    assert (unready.status_code, unready.text) == (
        503,
        "the kubelet has not registered the plugin\n",
    )
    plugin.notify(True)
    wait_for(lambda: get(address, "/readyz").ok, "readiness")
    assert get(address, "/").status_code == 404

    plugin.refusal(claims.allocated("no-such-device"))
    daemon.configure("publish: [")
    daemon.wait_log("keeping the last good config")
    wait_for(lambda: "\nnicdra_config_ok 0\n" in get(address, "/metrics").text, "the bad config")
    assert '\nnicdra_call_errors_total{call="prepare"} 1\n' in get(address, "/metrics").text


@pytest.mark.parametrize("text", ["9177", "example.org:80", ":0", ":65536", "[:80", "[]x:80"])
def test_a_bad_address_is_wrong_usage(daemon, text):
    done = daemon.command("run", f"--http-address={text}", check=False)
    assert done.returncode == 2
    assert "must be like :9177" in done.stderr


def test_alerts_fire_when_they_should():
    cases = Path(__file__).with_name("alerts_test.yaml")
    assert "SUCCESS" in run(tools.prometheus("promtool"), "test", "rules", cases).stdout
    rules = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
    assert [rule["alert"] for rule in rules if rule["alert"] not in cases.read_text()] == []


def test_the_documented_job_finds_the_charts_daemons(tmp_path):
    config = yaml.safe_load(manifests.code_block("docs/metrics.md", "scrape_configs"))
    (job,) = config["scrape_configs"]
    shipped = manifests.load("install/nicdra.yaml", tools.MAIN)
    (daemons,) = (each for each in shipped if each["kind"] == "DaemonSet")
    pod = daemons["spec"]["template"]
    port = pod["spec"]["containers"][0]["readinessProbe"]["httpGet"]["port"]

    def discovered(node, ip, labels):
        meta = {"node_name": node, "ip": ip}
        meta |= {"label_" + re.sub(r"\W", "_", key): value for key, value in labels.items()}
        meta = {f"__meta_kubernetes_pod_{key}": value for key, value in meta.items()}
        return {"targets": [ip], "labels": meta}

    # Debian 12's promtool has no Kubernetes discovery, so it is given what that would find.
    where = {"role": "pod", "namespaces": {"names": [daemons["metadata"]["namespace"]]}}
    assert job.pop("kubernetes_sd_configs") == [where]
    job["static_configs"] = [
        discovered("a", "192.0.2.1", pod["metadata"]["labels"]),
        discovered("b", "2001:db8::1", pod["metadata"]["labels"]),
        discovered("c", "192.0.2.3", {}),
    ]
    path, check = tmp_path / "config.yaml", [tools.prometheus("promtool"), "check"]
    path.write_text(yaml.safe_dump(config))
    assert "SUCCESS" in run(*check, "config", path).stdout
    targets = json.loads(run(*check, "service-discovery", "--timeout=3s", path, "nicdra").stdout)
    kept = [each["labels"] for each in targets if each["labels"]]
    assert {each["instance"]: each["__address__"] for each in kept} == {
        "a": f"192.0.2.1:{port}",
        "b": f"[2001:db8::1]:{port}",
    }
    assert job["honor_labels"]


def test_a_scrape_may_come_while_the_daemon_starts(daemon, address):
    daemon.configure(pools(cut={"subnet": "198.51.100.0/24", "perNode": {"prefix": 29}}))
    slow = daemon.state_dir / "unsent-events/slow"
    slow.parent.mkdir(parents=True)
    os.mkfifo(slow)  # The start gets no further than reading this.
    daemon.start(wait=False)

    def scrape():
        with contextlib.suppress(requests.ConnectionError):
            return "nicdra_ready 0" in get(address, "/metrics").text

    daemon.wait_until(scrape, "it answered")
    slow.write_text("")
    daemon.wait_log("is running as driver")
