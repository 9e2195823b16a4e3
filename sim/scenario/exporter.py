"""The `export` setting: a run's traffic, as a trace that a load generator can send."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sim.client.call import Calls
from sim.scenario.venue import Brief, Terms
from sim.traces.export import write_mooncake, write_native
from sim.workload.tree import PrefixTree


def exporter(brief: Brief, terms: list[Terms], calls: Calls, tree: PrefixTree) -> Callable[[Path], None] | None:
    if brief.settings.export is None:
        return None
    sent = calls[calls["ping"] == 0]
    sent = sent[np.argsort(sent["request"])]
    traffic, sent_s, as_sent = brief.traffic, sent["arrival_s"], (tree, sent["strand"].astype(np.int64))
    if brief.settings.export == "mooncake":
        block_tokens = traffic.hash_block_tokens or brief.settings.trace.block_tokens
        return partial(write_mooncake, traffic, sent_s, block_tokens, as_sent=as_sent)
    if len(brief.models.names) == 1 and terms[0].markers is not None:
        traffic = replace(traffic, markers=terms[0].markers)
    return partial(write_native, traffic, sent_s, as_sent=as_sent)
