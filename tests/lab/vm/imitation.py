"""NICs that behave as mlx5, ice and i40e do, on the PCI functions of the guest's igbs.

The kernel module in `module/` takes igb's place. docs/vm-lab.md says what it imitates.
"""

import shutil
from collections import Counter

from lab.vm import modules
from lab.vm.guest import SHARE, Guest
from lab.vm.hardware import VFS_PER_PF, Vf, vfs
from lab.vm.qemu import PFS

PERSONALITIES = ("mlx5", "infiniband", "ice", "i40e")
HELD = -1  # as a delay: until it is released; as a number of refusals: all
CONTROL = "/proc/imitation"
DEVICES = "/sys/bus/pci/devices"

Function = Vf | str  # a string is a PF's name


def _name(function: Function | None) -> str:
    return function.link if isinstance(function, Vf) else function or "all"


def _address(function: Function) -> str:
    if isinstance(function, Vf):
        return function.address
    return f"0000:{PFS.index(function) + 1:02x}:00.0"


def _folder(function: Function) -> str:
    return f"{DEVICES}/{_address(function)}"


def _naming(functions: list[Function]) -> str:
    """Return a script that gives each link its usual name, once it is there."""
    waits = (f"until [ -e {_folder(each)}/net/* ]; do sleep 0.05; done" for each in functions)
    names = (
        f'set -- {_folder(each)}/net/*; echo "link set ${{1##*/}} name {_name(each)}"'
        for each in functions
    )
    return "\n".join([*waits, "{", *names, "} | ip -batch -"])


def _rebinding(vf: Vf) -> str:
    paths = (f"{_folder(vf)}/driver/unbind", "/sys/bus/pci/drivers_probe")
    return "\n".join(f"echo {vf.address} >{each}" for each in paths)


def unload(guest: Guest, *, for_igb: bool) -> None:
    """Remove the imitation, if it is loaded. Its VFs stay, unless igb is to come back."""
    no_vfs = "".join(f"echo 0 >{_folder(pf)}/sriov_numvfs & " for pf in PFS)
    back = f"""
        {no_vfs} wait
        rmmod imitation
        modprobe -a igb igbvf
        {_naming(list(PFS))}"""
    guest.sh(f"[ -e {CONTROL} ] || exit 0\n{back if for_igb else 'rmmod imitation'}")


class ImitatedNics:
    """Both PFs and their VFs. Where a function may be None, that means all, even later VFs."""

    def __init__(self, guest: Guest, personality: str) -> None:
        self._guest = guest
        self.personality = personality
        self._counted_before: Counter[tuple[str, str]] = Counter()
        self._delays: dict[tuple[str, str], float] = {}

    def load(self) -> None:
        """Take the PFs over, with VFS_PER_PF VFs each. No imitation may be loaded."""
        shutil.copy(modules.imitation(), SHARE)
        all_vfs = [vf for pf in PFS for vf in vfs(pf)]
        self._guest.sh(f"""
            if [ -e /sys/module/igb ]; then rmmod igbvf igb; fi
            for vf in {DEVICES}/*/virtfn*; do
                if [ -e $vf/driver ]; then
                    basename $(readlink $vf) >$vf/driver/unbind
                fi
                if [ -e $vf ]; then echo >$vf/driver_override; fi
            done
            insmod /share/imitation.ko personality={self.personality}
            for pf in {" ".join(map(_folder, PFS))}; do
                echo 1 >$pf/sriov_drivers_autoprobe
                read count <$pf/sriov_numvfs
                if [ $count != {VFS_PER_PF} ]; then
                    echo 0 >$pf/sriov_numvfs
                    echo {VFS_PER_PF} >$pf/sriov_numvfs
                fi
            done
            {_naming([*PFS, *all_vfs])}
            for pf in {" ".join(PFS)}; do ip link set $pf up; done""")
        self.clear_counts()

    def _tell(self, function: Function | None, *commands: str) -> None:
        self._guest.sh("\n".join(f"echo {_name(function)} {each} >{CONTROL}" for each in commands))

    def delay(self, function: Function | None, **seconds: float) -> None:
        """Set delays, also of waits that are under way. What is then due is done on return."""
        if function is None:
            self._delays = {key: old for key, old in self._delays.items() if key[1] not in seconds}
        self._delays |= {(_name(function), name): each for name, each in seconds.items()}
        milliseconds = {name: HELD if s == HELD else round(s * 1000) for name, s in seconds.items()}
        self._tell(function, *(f"delay {name} {each}" for name, each in milliseconds.items()))

    def release(self, function: Function | None, *delays: str) -> None:
        self.delay(function, **dict.fromkeys(delays, 0))

    def refuse(self, function: Function | None, call: str, error: int, times: int = 1) -> None:
        """Fail the next calls of this kind. A PF's call about a VF belongs to that VF."""
        self._tell(function, f"refuse {call} {error:d} {times}")

    def _read_counts(self) -> Counter[tuple[str, str]]:
        lines = map(str.split, self._guest.sh(f"cat {CONTROL}").splitlines())
        return Counter({(owner, name): int(count) for owner, name, count in lines})

    def counts(self, function: Function | None = None) -> Counter[str]:
        """Return the number of each call, `refused_<call>` and event since `clear_counts`."""
        found: Counter[str] = Counter()
        for (owner, name), count in (self._read_counts() - self._counted_before).items():
            if _name(function) in ("all", owner):
                found[name] += count
        return found

    def clear_counts(self) -> None:
        self._counted_before = self._read_counts()

    def reset(self, vf: Vf) -> None:
        """Begin an Intel VF's reset, as its PF may at any time."""
        self._tell(vf, "set resetting 1")

    def _link_is_held(self, vf: Vf) -> bool:
        delay = "rdma" if self.personality == "infiniband" else "link"
        return self._delays.get((vf.link, delay), self._delays.get(("all", delay))) == HELD

    def rebind(self, *chosen: Vf) -> None:
        """Start the VFs' driver again, and give their links, unless held, their names back."""
        coming: list[Function] = [vf for vf in chosen if not self._link_is_held(vf)]
        self._guest.sh("\n".join([*map(_rebinding, chosen), _naming(coming) if coming else ""]))

    def link(self, function: Function) -> str | None:
        """Return the name of the function's link, if the host has it. Representors are not it."""
        names = self._guest.run("ls", f"{_folder(function)}/net", check=False).stdout.split()
        return next((each for each in names if not each.startswith(f"{function}r")), None)

    def rdma(self, function: Function) -> str | None:
        """Return the name of the function's RDMA device, if the host has it."""
        listing = self._guest.run("ls", f"{_folder(function)}/infiniband", check=False)
        return listing.stdout.strip() or None

    def _read_rdma(self, function: Function, file: str) -> str:
        return self._guest.sh(f"cat {_folder(function)}/infiniband/*/{file}")

    def node_guid(self, function: Function) -> int:
        return int(self._read_rdma(function, "node_guid").replace(":", ""), 16)

    def port_guid(self, function: Function) -> int:
        return int(self._read_rdma(function, "ports/1/gids/0").replace(":", "")[16:], 16)

    def port_state(self, function: Function) -> str:
        return self._read_rdma(function, "ports/1/state").split()[1]

    def give_guids(self, *chosen: Vf) -> None:
        """Make mlx5 VFs usable, as an administrator would: through the PF, and with a rebind."""
        commands = []
        for vf in chosen:
            prefix = f"link set {vf.pf} vf {vf.index}"
            if self.personality == "infiniband":
                guid = f"02:1b:00:00:00:00:{PFS.index(vf.pf) + 1:02x}:{vf.index:02x}"
                commands += [f"{prefix} node_guid {guid}", f"{prefix} port_guid {guid}"]
            else:
                commands.append(f"{prefix} mac {self._guest.links()[vf.link]['address']}")
        self._guest.batch(commands)
        self.rebind(*chosen)

    def set_foreign_guid(self, vf: Vf, guid: int) -> None:
        """Give an InfiniBand VF a node and port GUID of which its PF's driver knows nothing."""
        self._tell(vf, f"set guid {int.from_bytes(guid.to_bytes(8), signed=True)}")
        self.rebind(vf)

    def set_movable(self, vf: Vf, movable: bool) -> None:
        """Make the VF's RDMA device anew; it may be one that the kernel refuses to move."""
        self._tell(vf, f"set immovable {not movable:d}")
        self.rebind(vf)

    def make_efa(self, vf: Vf) -> None:
        """Turn an mlx5 VF into an EFA: no link, and an RDMA device that cannot move."""
        self._tell(vf, "set efa 1")
        self._guest.sh(_rebinding(vf))

    def set_cable(self, pf: str, plugged: bool) -> None:
        self._tell(pf, f"set unplugged {not plugged:d}")

    def set_switchdev(self, pf: str) -> None:
        """Representors appear, down, as pf0r0 and so on."""
        self._guest.sh(f"devlink dev eswitch set pci/{_address(pf)} mode switchdev")
