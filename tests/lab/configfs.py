"""rdma_cm's part of configfs, as plain files in the made-up sysfs."""

from pathlib import Path

from lab.hardware import Hardware, Nic


def default_class(hardware: Hardware, nic: Nic, value: int) -> Path:
    """Give the NIC's RDMA device a default traffic class, and return the file that holds it."""
    path = hardware.sys / f"kernel/config/rdma_cm/{nic.rdma}/ports/1/default_roce_tos"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(str(value))
    return path
