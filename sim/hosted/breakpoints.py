"""Places the breakpoints of all requests before the clock starts, and checks them as the provider would."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sim.errors import InputError, NotApplicableError, unknown
from sim.hosted.rules import Offer, not_sold
from sim.hosted.settings import CachingSettings
from sim.schema import seconds, spell
from sim.workload.layout import ASSISTANT, SYSTEM, TOOL_USE, TOOLS, Layout
from sim.workload.traffic import Markers, Traffic
from sim.workload.tree import Floats, Ints

PLACES = "logged", "tools", "system", "previous", "tail", "auto"


@dataclass(frozen=True)
class Breakpoints:
    """Those of request `i` are `first[i]` to `first[i + 1]`, shortest first."""

    first: Ints
    end: Ints
    floor: Ints
    """The shortest entry that its look-back reaches."""
    lifetime: Ints
    """An index into the offer's lifetimes."""


def place_breakpoints(
    traffic: Traffic, used: NDArray[np.bool_], offer: Offer, caching: CachingSettings, notes: list[str]
) -> Breakpoints:
    """Place breakpoints on the `used` requests."""
    placed = [_place(item, traffic, offer) for item in _placements(traffic, caching, notes)]
    request = np.concatenate([markers.request for markers in placed])
    blocks = np.concatenate([markers.blocks for markers in placed])
    ttl_s = np.concatenate([markers.ttl_s for markers in placed])
    if caching.ttl_s is not None:
        ttl_s[:] = caching.ttl_s
    order = np.lexsort((blocks, request))
    order = order[used[request[order]] & (blocks[order] > 0)]
    request, blocks, ttl_s = request[order], blocks[order], ttl_s[order]
    # A second marker of the same lifetime on one block changes nothing.
    distinct = np.ones(len(request), bool)
    distinct[1:] = (np.diff(request) != 0) | (np.diff(blocks) != 0) | (np.diff(ttl_s) != 0)
    markers = Markers(request[distinct], blocks[distinct], ttl_s[distinct])
    if not len(markers.request):
        notes.append("No request has a breakpoint, so nothing is cached. Try caching.breakpoints=system+tail.")

    lifetime = _lifetimes(markers, traffic, offer)
    _check(markers, traffic, offer)
    first = np.searchsorted(markers.request, np.arange(len(traffic) + 1))
    if (layout := traffic.layout) is None:
        notes.append(
            "A hash trace has no messages: the breakpoint is on its last whole block, with no look-back limit."
        )
        return Breakpoints(first, markers.blocks * traffic.hash_block_tokens, np.ones_like(lifetime), lifetime)
    end = layout.measure(layout.tokens, markers.request, markers.blocks)
    return Breakpoints(first, end, _lookback_floor(markers, layout, offer), lifetime)


def _placements(traffic: Traffic, caching: CachingSettings, notes: list[str]) -> tuple[str, ...]:
    if isinstance(caching.breakpoints, str):
        return tuple(caching.breakpoints.split("+"))
    if caching.breakpoints:
        return caching.breakpoints
    if caching.breakpoints is not None:
        raise InputError("Setting caching.breakpoints: the list is empty. For no caching, set caching.mode=none.")
    if traffic.markers is not None:
        return ("logged",)
    if traffic.layout is not None:
        notes.append("Breakpoints are on the system prompt and on the last block (system+tail).")
    return "system", "tail"


def _place(item: str, traffic: Traffic, offer: Offer) -> Markers:
    """The markers that one item, such as `system` or `tail:1h`, asks for. 0 blocks stands for none."""
    place, _, ttl = item.partition(":")
    if place not in PLACES:
        raise InputError(f"Setting caching.breakpoints: {unknown('place', place, PLACES)}")
    try:
        ttl_s = seconds(ttl) if ttl else offer.lifetimes[0].ttl
    except ValueError as error:
        raise InputError(f"Setting caching.breakpoints, item {item}: {error}.") from None
    if place != "logged":
        return Markers(np.arange(len(traffic)), _blocks_through(place, traffic), np.full(len(traffic), ttl_s))
    if (logged := traffic.markers) is None:
        raise NotApplicableError("Setting caching.breakpoints: this traffic has no logged ones. Try system+tail.")
    return Markers(logged.request, logged.blocks, np.full(len(logged.ttl_s), ttl_s) if ttl else logged.ttl_s)


def _blocks_through(place: str, traffic: Traffic) -> Ints:
    layout = traffic.layout
    if layout is None:
        return traffic.input_tokens // traffic.hash_block_tokens * (place in ("tail", "auto"))
    markable = layout.tokens > 0
    if place == "previous":
        return np.maximum(layout.through_last(layout.kinds == ASSISTANT) - 1, 0)
    kinds = {"tools": layout.kinds == TOOLS, "system": layout.kinds <= SYSTEM}
    return layout.through_last(markable & kinds.get(place, markable))


def _lifetimes(markers: Markers, traffic: Traffic, offer: Offer) -> Ints:
    sold_s: Floats = np.array([lifetime.ttl for lifetime in offer.lifetimes])
    lifetime = np.abs(markers.ttl_s[:, None] - sold_s).argmin(axis=1)
    if (unsold := sold_s[lifetime] != markers.ttl_s).any():
        index = unsold.argmax()
        problem = not_sold(offer.name, offer.provider, markers.ttl_s[index])
        raise NotApplicableError(f"{traffic.origin(int(markers.request[index]))}: {problem}")
    return np.asarray(lifetime)


def _check(markers: Markers, traffic: Traffic, offer: Offer) -> None:
    def refuse(request: np.integer, problem: str) -> NotApplicableError:
        return NotApplicableError(f"{traffic.origin(int(request))}: {offer.name} refuses {problem}")

    counts, most = np.bincount(markers.request), offer.provider.max_breakpoints
    if (crowded := counts > most).any():
        raise refuse(crowded.argmax(), f"{counts[crowded][0]} breakpoints. Keep at most {most}.")
    same_request = np.diff(markers.request) == 0
    if (doubled := same_request & (np.diff(markers.blocks) == 0)).any():
        raise refuse(markers.request[doubled.argmax()], "breakpoints of two lifetimes on one block. Keep one.")
    if (rising := same_request & (np.diff(markers.ttl_s) > 0)).any():
        short, long = map(spell, markers.ttl_s[rising.argmax() :][:2])
        raise refuse(
            markers.request[rising.argmax()],
            f"a {long} breakpoint behind a {short} one. Put the longer lifetime first.",
        )


def _lookback_floor(markers: Markers, layout: Layout, offer: Offer) -> Ints:
    opens_position = np.ones(len(layout.kinds), bool)
    if offer.provider.merge_tool_runs:
        opens_position[1:] = (layout.kinds[1:] < TOOL_USE) | (np.diff(layout.kinds) != 0)
    position = layout.measure(opens_position, markers.request, markers.blocks)
    blocks = layout.locate(opens_position, markers.request, position - offer.provider.lookback + 1)
    return np.maximum(layout.measure(layout.tokens, markers.request, blocks), 1)
