"""A CDI spec that is deleted under a running pod."""

import json
import signal

import pytest

from lab.util import wait_for

pytestmark = pytest.mark.hardware(cards=1)


def spec_of(daemon, claim):
    return daemon.cdi_dir / f"nic.dra-claim-{claim.uid}.json"


@pytest.mark.parametrize("occasion", ["restart", "SIGHUP"])
def test_a_deleted_spec_comes_back(daemon, plugin, claims, hardware, sandbox, occasion):
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name)
    ids, pod = plugin.prepare(claim).cdi_ids, sandbox()
    pod.start(ids)
    spec = spec_of(daemon, claim)
    before = spec.read_text()
    spec.unlink()
    if occasion == "restart":
        daemon.restart()
    else:
        daemon.signal(signal.SIGHUP)
    wait_for(spec.exists, "the spec")
    assert spec.read_text() == before
    pod.start(ids)


def test_no_spec_comes_back_after_an_unprepare_that_was_cut_short(
    daemon, plugin, claims, hardware, sandbox
):
    daemon.start()
    begun, unattached, whole = (claims.allocated(vf.name) for vf in hardware.vfs[:3])
    plugin.prepare(unattached)
    for claim in (begun, whole):
        sandbox().start(plugin.prepare(claim).cdi_ids)
    daemon.kill()
    [state] = (daemon.state_dir / "run" / begun.uid).glob("*.attached")
    state.write_text(json.dumps(json.loads(state.read_text()) | {"finished": False}))
    for claim in (begun, unattached, whole):
        spec_of(daemon, claim).unlink()
    daemon.start()
    wait_for(spec_of(daemon, whole).exists, "the whole claim's spec")
    daemon.stop()  # which waits for the others to be looked at
    assert list(daemon.cdi_dir.iterdir()) == [spec_of(daemon, whole)]
