"""The unpublished rules of a best-effort cache, fitted to a log."""

from typing import Any

import numpy as np

from sim.traces.inference.stream import Stream
from sim.workload.traffic import NONE
from sim.workload.tree import Ints

IDLE_EDGES_S = 300, 600, 1800, 3600, 6 * 3600, 24 * 3600
MIN_OBSERVATIONS = 10


def fit_rules(stream: Stream, parent: Ints) -> dict[str, Any]:
    grown = (parent != NONE) & (stream.total >= stream.total[parent]) & ~stream.compacted
    shortfall, gap_s = (stream.total[parent] - stream.read)[grown], (stream.sent_s - stream.sent_s[parent])[grown]
    hit = shortfall <= stream.slack_tokens
    rules: dict[str, Any] = {"spill_share": 0}  # Whatever did spill is among the edits and losses already.
    if hit.sum() >= MIN_OBSERVATIONS:
        rules["caches_output"] = bool(np.mean(shortfall[hit] < 0) > 0.1)
        varied = len(np.unique(stream.read[grown][hit])) >= MIN_OBSERVATIONS
        if varied and not rules["caches_output"] and (mean := shortfall[hit].mean()) > 32:
            rules["interval_tokens"] = min(2 ** round(np.log2(2 * mean)), 2048)
    if (gap_s >= IDLE_EDGES_S[0]).sum() >= MIN_OBSERVATIONS:
        band = np.searchsorted(IDLE_EDGES_S, gap_s, side="right")
        seen = [index for index in range(1, len(IDLE_EDGES_S)) if (band == index).any()]
        alive = np.minimum.accumulate([hit[band == index].mean() for index in seen])
        points = [
            [round(np.median(gap_s[band == index])), round(float(share), 2)]
            for index, share in zip(seen, alive, strict=True)
        ]
        rules["survival"] = [[IDLE_EDGES_S[0], 1], *points, [IDLE_EDGES_S[-1], 0]]
    return rules
