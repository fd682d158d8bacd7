"""Scripts that send traffic, for a pod, a container or a namespace in the guest."""

from lab.util import PATIENCE


def ping(address: str, *options: str) -> str:
    """Succeeds at the first answer. A link that has just come up may need some seconds."""
    once = f"ping -c 1 -W 2 {' '.join(options)} {address}"
    return f"(for try in $(seq 30); do {once} && exit; done; exit 1)"


def no_answer(address: str) -> str:
    """Succeeds if pings go out and none is answered; ping's status for other faults is 2."""
    return f"status=0; ping -c 5 -i 0.3 -W 2 {address} || status=$?; [ $status = 1 ]"


def rdma(program: str, server: str = "") -> str:
    """Runs one side of ibv_rc_pingpong or ib_write_bw, as the container's device.json says."""
    gid_option = {"ibv_rc_pingpong": "-g", "ib_write_bw": "-F -x"}[program]
    command = f"{program} -d $device {gid_option} $gid -n 20 -s 4096 {server}"
    patiently = f"until {command} 2>/tmp/error; do grep -q connect /tmp/error; sleep 0.5; done"
    return f"""timeout {PATIENCE:.0f} sh -e <<'END'
        field() {{ sed -n 's/.*"'$1'": *"*\\([^", }}]*\\).*/\\1/p' /run/nicdra/*/*/device.json; }}
        device=$(field rdmaDevice | head -n 1) gid=$(field gidIndex)
        trap '[ ! -e /tmp/error ] || cat /tmp/error >&2' EXIT
        {patiently if server else command}\nEND"""


def bind_iommufd() -> str:
    """Succeeds if VFIO_DEVICE_BIND_IOMMUFD does, for each device node. It needs perl."""
    return """perl -e '
        open(my $iommu, "+<", "/dev/iommu") or die "/dev/iommu: $!";
        for my $path (@ARGV) {
            open(my $device, "+<", $path) or die "$path: $!";
            my $request = pack("LLlL", 16, 0, fileno($iommu), 0);
            ioctl($device, 0x3b76, $request) or die "binding $path: $!";
        }' /dev/vfio/devices/vfio*"""
