"""Tells an edited prompt from one that is simply new."""

from collections.abc import Hashable, Sequence

from sim.workload.layout import SYSTEM


class Edits:
    """Compares each prompt with its session's previous one, or else with the last that had its stable part.

    Prompts are given in the order of sending, as their blocks' ids and kinds.
    """

    def __init__(self) -> None:
        self._by_session: dict[Hashable, tuple[Sequence[int], Sequence[int]]] = {}
        self._by_header: dict[int, tuple[Sequence[int], Sequence[int]]] = {}

    def find(self, session: Hashable, ids: Sequence[int], kinds: Sequence[int], marked: int) -> range:
        """The blocks from the first that differs to the last that the edit spoils; none if nothing was edited.

        `marked` is the number of blocks up to the last breakpoint that is not on the final block.
        """
        header = next((index for index, kind in enumerate(kinds) if kind > SYSTEM), len(ids))
        earlier = self._by_session.get(session)
        if session is not None:
            self._by_session[session] = ids, kinds
        compared = len(ids)
        for stable in sorted({marked, header} - {0}, reverse=True):  # Between sessions, only this is meant to be equal.
            if not earlier:
                earlier, compared = self._by_header.get(ids[stable - 1]), stable
            self._by_header[ids[stable - 1]] = ids, kinds
        if not earlier:
            return range(0)
        old_ids, old_kinds = earlier
        common = min(compared, len(old_ids))
        if ids[:common] == old_ids[:common]:
            return range(0)
        first = next(index for index in range(common) if ids[index] != old_ids[index])
        moved = set(old_ids[first:])
        last = next((index for index in reversed(range(first, compared)) if ids[index] in moved), -1)
        header_replaced = old_kinds[first] <= SYSTEM
        return range(first, max(last + 1, header if header_replaced else 0))
