"""A link that the kernel keeps in its namespace. A bridge stands for mlx5's switchdev uplink."""

import platform

import pytest

from lab.netns import HOST


@pytest.mark.skipif(platform.release().startswith(("6.13.", "6.14.")), reason="it does not tell")
@pytest.mark.hardware(cards=0)
def test_prepare_refuses_to_move_it_but_gives_it_in_place(daemon, plugin, claims, hardware):
    HOST.ip("link", "add", "fixed", "type", "bridge")
    hardware.add_class_device(hardware.sys / "devices/virtual", "net", "fixed", {"type": 1})
    daemon.configure({"groups": [{"name": "g", "select": {"ifNames": ["fixed"]}}]})
    daemon.start()
    error = plugin.refusal(claims.allocated("net-fixed", config={"attach": "pod"}))
    assert "does not let fixed leave the host's network namespace" in error
    assert daemon.records() == []
    plugin.prepare(claims.allocated("net-fixed", config={"attach": "none"}))
