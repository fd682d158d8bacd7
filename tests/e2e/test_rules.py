"""The kernel takes a narrower rule for a wider one. A claim adds and removes just its own."""

import pytest

pytestmark = pytest.mark.hardware(cards=1)


@pytest.mark.parametrize(
    ("source", "destination", "family"),
    [("192.0.2.7", "10.1.0.0/16", "-4"), ("2001:db8::7", "2001:db8:1::/48", "-6")],
)
def test_each_claimed_rule_is_there_once(
    daemon, plugin, claims, hardware, sandbox, source, destination, family
):
    everywhere = "0.0.0.0/0" if family == "-4" else "::/0"
    selectors = [
        {"source": source, "destination": destination},
        {"destination": destination},
        {"source": source},
        {"source": everywhere},
    ]
    rules = [selector | {"table": 50} for selector in selectors]
    daemon.start()
    claim = claims.allocated(hardware.vfs[0].name, config={"interface": {"rules": rules}})
    pod, ids = sandbox(), plugin.prepare(claim).cdi_ids
    for container in ("first", "second"):
        pod.start(ids, container)
        assert len(pod.ip(family, "rule", "show", "table", "50")) == len(rules)
    plugin.unprepare(claim)
    assert not pod.ip(family, "rule", "show", "table", "50")


@pytest.mark.parametrize("deleted", [False, True])
def test_the_pods_own_rules_stay_in_order(daemon, plugin, claims, hardware, sandbox, deleted):
    narrow = "rule add priority 7 from 192.0.2.7 to 10.1.0.0/16 table 50"
    pod = sandbox()
    pod.batch([narrow, "rule add priority 7 table 51"])
    before = pod.ip("rule")
    daemon.start()
    rules = [{"priority": 7, "destination": "10.1.0.0/16", "table": 50}]
    claim = claims.allocated(hardware.vfs[0].name, config={"interface": {"rules": rules}})
    pod.start(plugin.prepare(claim).cdi_ids)
    assert len(pod.ip("rule")) == len(before) + 1
    if deleted:
        pod.batch(["rule del priority 7"] * 3 + [narrow, "rule add priority 7 table 51"])
    plugin.unprepare(claim)
    assert pod.ip("rule") == before
