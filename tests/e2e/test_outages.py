"""The daemon behind a proxy that breaks its way to the real API server."""

import contextlib
import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.proxy import Proxy, cut, edit, expired, forward, hang, status
from lab.slices import devices, slices, wait_published
from lab.util import GATES, NODE, PATIENCE, wait_for

CLAIM = r"GET .*/resourceclaims/"
SLICE_WATCH = r"resourceslices\?.*watch=true"
SLICE_WRITE = r"(POST|PUT) [^?]*resourceslices[^?]*$"
CONNECTIONS = 8
SILENCE = 3  # seconds after which the daemon gives a connection up
OUTAGES = {  # the fault, and what a failed prepare says about it
    "refused": (None, "cannot reach the API server"),
    "hung": (hang, "does not answer"),
    "cut": (cut, "lost the API server"),
    "401": (status(401), "answered 401"),
    "404": (status(404), "does not serve resource.k8s.io"),
    "429": (status(429, {"Retry-After": 1}), "answered 429"),
    "500": (status(500), "answered 500: injected"),
    "503": (status(503), "answered 503: injected"),
}


def all_published(kube, hardware):
    return wait_published(kube, [vf.name for vf in hardware.vfs])


def remove_a_vf(daemon, hardware):
    hardware.remove_nic(hardware.vfs[-1])
    daemon.signal(signal.SIGHUP)


def begin(proxy, fault):
    if fault:
        proxy.fail(fault)
        proxy.hang_up()
    else:
        proxy.refuse()


@pytest.mark.parametrize("outage", OUTAGES)
def test_prepare_says_why_unprepare_works_and_slices_catch_up(
    outage, proxy, daemon, plugin, claims, kube, hardware
):
    fault, cause = OUTAGES[outage]
    daemon.start()
    all_published(kube, hardware)
    old, new = (claims.allocated(vf.name) for vf in hardware.vfs[:2])
    plugin.prepare(old)

    begin(proxy, fault)
    remove_a_vf(daemon, hardware)
    kube.delete("ResourceSlice")
    [failed] = plugin.prepare_all(new, timeout=5)  # raises if the answer misses the deadline
    assert cause in failed.error
    assert daemon.traces(new.uid) == []
    plugin.unprepare(old)
    assert daemon.specs() == []

    proxy.heal()
    proxy.hang_up()
    plugin.prepare(new)
    all_published(kube, hardware)


def test_an_outage_at_the_start_is_logged_once_and_outlasted(proxy, daemon, kube, hardware):
    proxy.fail(status(503))
    daemon.start()
    wait_for(lambda: len(proxy.requests("nodes")) >= 4, "four attempts")
    proxy.heal()
    all_published(kube, hardware)
    assert daemon.log().count("cannot keep the node's devices published") == 1


@pytest.mark.k8s("1.30")
def test_a_kubelet_gets_health_but_no_offer_until_the_cordon_is_known(proxy, daemon, plugin, kube):
    kube.patch("Node", NODE, {"metadata": {"labels": {"nic.dra/cordon": "true"}}})
    proxy.fail(status(503))
    daemon.start()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(next, plugin.watch_resources())
        assert set(plugin.health().values()) == {"Healthy"}
        proxy.heal()
        assert "pci-" not in str(first.result())


@pytest.mark.parametrize("fault", [hang, cut, status(500)], ids=["hung", "cut", "500"])
def test_one_bad_answer_does_not_fail_a_prepare(fault, proxy, daemon, plugin, claims, hardware):
    daemon.start()
    proxy.fail(fault, CLAIM, times=1)
    plugin.prepare(claims.allocated(hardware.vfs[0].name))
    assert len(proxy.requests(CLAIM)) >= 2


def test_retry_after_is_obeyed(proxy, daemon, plugin, claims, kube, hardware):
    for pattern in (CLAIM, SLICE_WRITE):
        proxy.fail(status(429, {"Retry-After": 2}), pattern, times=1)
    daemon.start()
    plugin.prepare(claims.allocated(hardware.vfs[0].name))
    all_published(kube, hardware)
    for pattern in (CLAIM, SLICE_WRITE):
        refused, repeated, *_ = proxy.requests(pattern)
        assert repeated.time - refused.time > 1.99  # a lower bound, which load cannot break


def test_a_rotated_token_is_picked_up(proxy, control_plane, daemon, plugin, claims, kube, hardware):
    daemon.flags["log-level"] = "debug"
    daemon.start()
    all_published(kube, hardware)
    old = proxy.token_file.read_text()
    new = wait_for(lambda: (token := control_plane.plugin_token()) != old and token, "a new token")
    proxy.fail(status(401), token=old)
    proxy.token_file.write_text(new + "\n")
    plugin.prepare(claims.allocated(hardware.vfs[0].name))
    remove_a_vf(daemon, hardware)
    all_published(kube, hardware)
    assert proxy.requests()[-1].token == new
    assert old not in daemon.log()
    assert new not in daemon.log()


def test_a_redirect_is_not_followed(proxy, daemon, plugin, claims, hardware):
    daemon.start()
    proxy.fail(status(307, {"Location": f"{proxy.url}/elsewhere"}), CLAIM)
    assert "answered 307" in plugin.refusal(claims.allocated(hardware.vfs[0].name))
    assert proxy.requests("elsewhere") == []


def test_an_oversized_reply_is_refused(proxy, daemon, plugin, claims, hardware):
    daemon.start()
    proxy.fail(lambda exchange: exchange.answer(200, b" " * (65 << 20)), CLAIM)
    assert "over 64 MiB" in plugin.refusal(claims.allocated(hardware.vfs[0].name))


@pytest.mark.hardware(vfs=4)
def test_a_prepare_is_one_get_on_a_kept_connection(proxy, daemon, plugin, claims, kube, hardware):
    daemon.start()
    all_published(kube, hardware)
    made = [claims.allocated(vf.name) for vf in hardware.vfs]
    for claim in made:
        plugin.prepare(claim)
    gets = proxy.requests(CLAIM)
    assert len(gets) == len(made)
    assert len({each.port for each in gets}) < len(made) / 2
    assert len(proxy.requests(r"resource.k8s.io/v1$")) <= 2


def test_a_connection_is_kept_warm_unless_a_proxy_hangs_up(
    proxy, control_plane, daemon, plugin, make_daemon, claims, hardware
):
    """This takes the 80 seconds of the period, so two daemons share them."""

    def hang_up_after(exchange):
        forward(exchange)
        exchange.close_connection = True

    daemon.start()
    plugin.prepare(claims.allocated(hardware.vfs[0].name))
    with contextlib.closing(Proxy(control_plane)) as impatient:
        impatient.fail(hang_up_after, "^(?!GET /version)")
        other = make_daemon(hardware, impatient.kubeconfig)
        other.start("--driver-name=other.dra", wait=False)
        for each in (proxy, impatient):
            wait_for(lambda it=each: it.requests("GET /version"), "a request", 90 + PATIENCE)
        wait_for(lambda: impatient.open_connections() == 2, "only its two watches to be left")
    plugin.prepare(claims.allocated(hardware.vfs[1].name))
    [warming] = proxy.requests("GET /version")
    assert proxy.requests(CLAIM)[-1].port == warming.port


def test_stopping_does_not_wait_for_a_hung_server(proxy, daemon):
    proxy.fail(hang)
    daemon.start()
    wait_for(lambda: proxy.requests("nodes"), "a request")
    assert daemon.stop() == 0
    assert "does not answer" not in daemon.log()


@pytest.mark.hardware(vfs=4)
def test_prepares_wait_their_turn_for_a_connection(proxy, daemon, plugin, claims, hardware):
    made = [claims.allocated(vf.name) for vf in hardware.vfs]
    gate = threading.Event()

    def hold(exchange):
        gate.wait(PATIENCE)
        forward(exchange)

    daemon.start()
    proxy.fail(hold, CLAIM)
    with ThreadPoolExecutor(len(made)) as pool:
        given_up = time.monotonic() + SILENCE
        answers = pool.map(plugin.prepare, made)
        wait_for(lambda: len(proxy.requests(CLAIM)) >= CONNECTIONS, "every connection to be busy")
        time.sleep(0.5)  # Room for a request too many.
        first_free = min(time.monotonic(), given_up)
        gate.set()
        assert all(each.cdi_ids for each in answers)
    # Ports would not tell: an idle connection may be closed, and another opened, at any time.
    assert sum(each.time < first_free for each in proxy.requests(CLAIM)) <= CONNECTIONS


@pytest.mark.hardware(vfs=3)
def test_the_connections_of_a_burst_are_closed_after_it(proxy, daemon, plugin, claims, hardware):
    made = [claims.allocated(vf.name) for vf in hardware.vfs[:6]]
    all_asked = threading.Barrier(len(made), timeout=PATIENCE)

    def hold(exchange):
        all_asked.wait()
        forward(exchange)

    daemon.start()
    proxy.fail(hold, CLAIM, times=len(made))
    with ThreadPoolExecutor(len(made)) as pool:
        assert all(each.cdi_ids for each in pool.map(plugin.prepare, made))
    assert len(made) == 6 and not all_asked.broken
    wait_for(lambda: proxy.open_connections() <= 4, "two watches and two spare connections")


@pytest.mark.parametrize("fault", [expired, status(410)], ids=["event", "status"])
def test_slices_deleted_while_the_watch_is_cut_return(fault, proxy, daemon, kube, hardware):
    deleted = []

    def delete_unseen(exchange):
        wait_for(lambda: slices(kube), "the slices")
        kube.delete("ResourceSlice")
        deleted.append(True)
        fault(exchange)

    proxy.fail(delete_unseen, SLICE_WATCH, times=1)
    daemon.start()
    wait_for(lambda: deleted, "the watch")
    all_published(kube, hardware)
    assert "cannot keep" not in daemon.log()


def test_a_conflict_is_retried(proxy, daemon, kube, hardware):
    daemon.start()
    all_published(kube, hardware)
    proxy.fail(status(409), SLICE_WRITE, times=2)
    remove_a_vf(daemon, hardware)
    all_published(kube, hardware)
    assert len(proxy.requests("PUT .*resourceslices")) == 3


def test_a_create_whose_reply_is_lost_is_not_repeated(proxy, daemon, kube, hardware):
    proxy.fail(cut, SLICE_WRITE, times=1)
    daemon.start()
    daemon.wait_log("published 8 devices")
    assert len(slices(kube)) == len(proxy.requests(SLICE_WRITE)) == 1


def test_a_server_that_changes_slices_causes_no_loop(proxy, daemon, kube, hardware):
    stamps = itertools.count()

    def stamp(sent):
        sent["spec"]["devices"][0]["attributes"]["stamp"] = {"int": next(stamps)}

    proxy.fail(edit(stamp), SLICE_WRITE)
    daemon.start()
    all_published(kube, hardware)
    daemon.signal(signal.SIGHUP)
    kube.patch(
        "ResourceSlice", slices(kube)[0]["metadata"]["name"], {"metadata": {"labels": {"a": "b"}}}
    )
    watches = len(wait_for(lambda: proxy.requests(SLICE_WATCH), "the watch"))
    proxy.hang_up()
    wait_for(lambda: len(proxy.requests(SLICE_WATCH)) > watches, "a new watch")
    remove_a_vf(daemon, hardware)
    assert all_published(kube, hardware)[hardware.vfs[0].name]["attributes"]["stamp"] == 1


@pytest.mark.k8s(gates=GATES)
def test_a_field_that_only_real_writes_lose_is_noticed_once(proxy, daemon, kube, hardware):
    def drop_taints(sent):
        for device in sent["spec"].get("devices", []):
            device.pop("taints", None)

    proxy.fail(edit(drop_taints), SLICE_WRITE)
    daemon.start()
    all_published(kube, hardware)
    kube.patch("Node", NODE, {"metadata": {"labels": {"nic.dra/cordon": "true"}}})
    wait_for(lambda: not devices(kube), "the devices to be withdrawn instead")
    assert daemon.log().count("lacks DRADeviceTaints") == 1
    assert len(proxy.requests(SLICE_WRITE)) == 3  # The last empties the slice, for the report.
