"""A shared link is published exactly when the kernel would make its children."""

import json

LAYOUTS = {
    "bare": [],
    "a bond's port": ["link add top type bond", "link set low master top"],
    "a bridge's port": ["link add top type bridge", "link set low master top"],
    "a VRF's port": ["link add top type vrf table 7", "link set low master top"],
    "beneath a VLAN": ["link add top link low type vlan id 7"],
    "beneath a macvlan": ["link add top link low type macvlan"],
    "beneath an ipvlan": ["link add top link low type ipvlan"],
}


def test_the_inventory_agrees_with_the_kernel(daemon, guest):
    published, possible = {}, {}
    daemon.start()
    for layout, commands in LAYOUTS.items():
        guest.batch(["link add low type dummy", *commands])
        for mode in ("macvlan", "ipvlan"):
            group = {
                "name": "g",
                "select": {"ifNames": "low"},
                "share": {"claims": 2, "mode": mode},
            }
            daemon.configure(groups=[group])
            devices = json.loads(daemon.command("list", "--config", daemon.CONFIG, "-o", "json"))
            published[layout, mode] = any(each["name"] == "net-low" for each in devices)
            attempt = f"ip link add child link low type {mode} && ip link delete child"
            possible[layout, mode] = guest.run("sh", "-c", attempt, check=False).returncode == 0
        guest.batch([f"link delete {name}" for name in ("top", "low") if commands or name == "low"])
    assert published == possible
    assert sum(possible.values()) == 8
