"""One address on two links of a claim."""

import pytest

from lab.claims import Request

pytestmark = pytest.mark.hardware(cards=1)


def link(*addresses, vrf=None):
    return {"addresses": list(addresses)} | ({"vrf": {"name": vrf}} if vrf else {})


@pytest.mark.parametrize(
    ("first", "second", "valid"),
    [
        (link("192.0.2.7/24"), link("2001:db8::7/64", "192.0.2.7/25"), False),
        (link("2001:db8::7/64", vrf="a"), link("2001:DB8:0::7/80", vrf="a"), False),
        (link("192.0.2.7/24", vrf="a"), link("192.0.2.7/24", "192.0.2.8/24", vrf="b"), True),
        (link("fe80::1/64", "192.0.2.7/24"), link("fe80::1/64", "192.0.2.8/24"), True),
        (link("169.254.0.1/30", "192.0.2.7/24"), link("169.254.0.1/30"), True),
    ],
)
def test_only_link_local_or_in_two_vrfs(daemon, plugin, claims, hardware, first, second, valid):
    daemon.start()
    requests = [
        Request(name=f"r{n}", config={"interface": each}) for n, each in enumerate((first, second))
    ]
    claim = claims.allocated(*(vf.name for vf in hardware.vfs[:2]), requests=requests)
    if valid:
        plugin.prepare(claim)
    else:
        assert "interface.addresses is the same for devices" in plugin.refusal(claim)
