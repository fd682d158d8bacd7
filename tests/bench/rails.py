"""The NICs of the rows that compare attaching: each has a name, an address and a route."""

from dataclasses import asdict, dataclass

from lab.util import LabError


@dataclass(frozen=True)
class Rail:
    name: str
    address: str
    gateway: str
    destination: str

    def words(self) -> dict[str, object]:
        """Return what a plugin's `config` may use."""
        return asdict(self)


def rails(count: int) -> list[Rail]:
    return [
        Rail(f"net{each}", f"198.18.{each}.2/24", f"198.18.{each}.1", f"172.31.{each}.0/24")
        for each in range(1, count + 1)
    ]


def check_routes(listing: str, count: int, who: str) -> None:
    """Fail unless the output of `ip route` in a pod shows every rail's address and route."""
    text = " ".join(listing.split())
    for rail in rails(count):
        own = f"src {rail.address.partition('/')[0]}"
        for wanted in (own, f"{rail.destination} via {rail.gateway} dev {rail.name}"):
            if wanted not in text:
                raise LabError(f"{who} gave the pod no {wanted!r}:\n{listing}")
