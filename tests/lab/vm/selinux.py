"""Debian's SELinux policy in the guest, enforced on containers alone."""

import functools
import hashlib
from pathlib import Path

from lab import cache
from lab.node import KUBELET_DIR
from lab.util import run
from lab.vm.guest import Guest
from lab.vm.node import PLUGIN_DIR

SUITE = "trixie"
# The guest's disk has no labels, so all but the containers stay in the kernel's own domain.
ADDITIONS = """\
(typepermissive kernel_t)
(typepermissive unlabeled_t)
(allow container_t kernel_t (fd (use)))
(allow container_t kernel_t (fifo_file (getattr ioctl read write)))
(allow container_t kernel_t (process (sigchld)))
"""
# Not container_var_lib_t, as on Red Hat's nodes: Debian's policy lets containers read that.
KUBELET_LABEL = "system_u:object_r:var_lib_t:s0"


def _build(folder: Path) -> None:
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (folder / "lab.cil").write_text(ADDITIONS)
    steps = [
        "upload lab.cil /lab.cil",
        'chroot "$1" semodule --noreload --store default --install /lab.cil',
        'cp "$1"/etc/selinux/default/policy/policy.* policy',
        'cp "$1"/etc/selinux/default/contexts/lxc_contexts .',
    ]
    run(
        *("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
        *("mmdebstrap", "--quiet", "--mode=root", "--variant=essential", "--format=null"),
        *("--include=selinux-policy-default", *(f"--customize-hook={each}" for each in steps)),
        *(SUITE, "-", f"deb [signed-by={keyring}] {cache.debian_mirror()} {SUITE} main"),
        cwd=folder,
        timeout=3600,
    )


@functools.cache
def policy() -> Path:
    """Return the policy's folder. The first call builds it, which needs the network."""
    return cache.cached(f"selinux-{hashlib.sha256(ADDITIONS.encode()).hexdigest()[:12]}", _build)


def enforce(guest: Guest) -> None:
    """Load the policy. Start the runtime afterwards; only a reset unloads it.

    The kubelet labels its plugins folder for containers, which a new plugin's folder inherits. So
    the daemon's is made here, with a label that containers may not read.
    """
    guest.install({each: policy() / each for each in ("policy", "lxc_contexts")}, "/etc/selinux")
    guest.sh(f"""
        cd /etc/selinux
        printf 'SELINUX=enforcing\\nSELINUXTYPE=lab\\n' >config
        mkdir -p lab/contexts
        mv lxc_contexts lab/contexts
        mount -t selinuxfs selinuxfs /sys/fs/selinux
        dd status=none if=policy of=/sys/fs/selinux/load bs=64M iflag=fullblock
        mkdir -p {PLUGIN_DIR}
        chcon -R {KUBELET_LABEL} {KUBELET_DIR}
        echo 1 >/sys/fs/selinux/enforce""")
