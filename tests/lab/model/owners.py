"""The model: which claims are prepared, and which answers can follow from that."""

import itertools
from collections.abc import Iterator, Sequence

PREPARE, UNPREPARE, ATTACH = "prepare", "unprepare", "attach"
OK, BUSY, ABSENT = "ok", "busy", "absent"
Held = frozenset[int]  # the numbers of the prepared claims
# A verb, a claim's number and the outcome: one of the words above, another error, or None if the
# call may or may not have counted.
Result = tuple[str, int, str | None]


class Owners:
    """`wants` gives each claim's devices."""

    def __init__(self, wants: Sequence[set[str]]) -> None:
        self.wants = wants
        self.held: Held = frozenset()
        # The daemon hears of hotplug and reloads a little later, so these may go either way.
        self.unsteady: set[str] = set()
        # No claim may get these, and no container start with them: the host uses the link, or
        # the RDMA device is missing.
        self.barred: set[str] = set()

    def step(self, held: Held, verb: str, claim: int, outcome: str | None) -> Held | None:
        """Return the state after that outcome, or None if it cannot be."""
        barred = self.wants[claim] & self.barred
        if not outcome:
            return None
        if verb == UNPREPARE:
            return held - {claim} if outcome == OK else None
        if verb == ATTACH and barred and claim in held:
            return held if outcome != OK else None
        if verb == ATTACH:
            return held if outcome == (OK if claim in held else ABSENT) else None
        if outcome not in (OK, BUSY):  # A device that is half gone fails in many ways.
            return held if barred or self.wants[claim] & self.unsteady else None
        taken = any(self.wants[claim] & self.wants[other] for other in held - {claim})
        if outcome != (BUSY if taken else OK) or (barred and outcome == OK and claim not in held):
            return None
        return held if taken else held | {claim}

    def explanations(self, results: Sequence[Result]) -> Iterator[Held]:
        """Yield the state after each order of the calls in which all their outcomes are right."""
        for order in itertools.permutations(results):
            held: Held | None = self.held
            for result in order:
                held = None if held is None else self.step(held, *result)
            if held is not None:
                yield held

    def accept(self, results: Sequence[Result], on_disk: Held) -> None:
        story = f"from {sorted(self.held)}, {results} gave {sorted(on_disk)}"
        barred = f", with {sorted(self.barred)} barred" if self.barred else ""
        assert on_disk in self.explanations(results), story + barred
        self.held = on_disk

    def accept_interrupted(self, results: Sequence[Result], on_disk: Held) -> None:
        """A call without an outcome may or may not have counted. All else must stand."""
        for claim in range(len(self.wants)):
            own = [(verb, outcome) for verb, each, outcome in results if each == claim]
            own = [each for each in own if each[0] != ATTACH]
            if not own:
                assert (claim in on_disk) == (claim in self.held), (claim, results)
            elif len(own) == 1 and own[0][1] == OK:
                assert (claim in on_disk) == (own[0][0] == PREPARE), (claim, results)
            if (PREPARE, OK) in own and claim not in self.held:
                assert not self.wants[claim] & self.barred, f"a barred device was given: {results}"
        owned = [device for claim in on_disk for device in self.wants[claim]]
        assert len(owned) == len(set(owned)), f"a device has two owners: {sorted(on_disk)}"
        self.held = on_disk
