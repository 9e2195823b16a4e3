"""Fit the `agent` and `subagent` workloads to WEKA's 710 traces of Claude Code sessions."""

import gzip
import json
from collections import defaultdict
from itertools import pairwise

from measure import data_path

from sim.workload.shapes import fit_size, fit_wait

RESUMED_TOKENS = 50_000  # A first prompt with more than this behind its header continues an earlier session.
WAITS = "think", "tool_loop.wait"


def observe(agent, seen):
    """Note what one agent or subagent did."""
    requests = [each for each in agent["requests"] if "in" in each]
    if not requests:
        return
    header = agent["tool_tokens"] + agent["system_tokens"]
    seen["parts.tools.tokens"].append(agent["tool_tokens"])
    seen["parts.system.tokens"].append(agent["system_tokens"])
    if requests[0]["in"] - header < RESUMED_TOKENS:
        seen["parts.project.tokens"].append(max(requests[0]["in"] - header, 1))
    seen["answer"] += [each["out"] for each in requests]
    rounds = [0]
    for before, request in pairwise(requests):
        asked = before["stop"] != "tool_use"
        rounds = [*rounds, 0] if asked else [*rounds[:-1], rounds[-1] + 1]
        if (wait_s := request.get("think_time")) is not None:
            seen["think" if asked else "tool_loop.wait"].append(wait_s)
        if (added := request["in"] - before["in"] - before["out"]) > 0:  # Otherwise the history was edited.
            seen["question" if asked else "tool_loop.result"].append(added)
    seen["turns"].append(len(rounds))
    seen["tool_loop.rounds"] += rounds


def main():
    seen = {"agent": defaultdict(list), "subagent": defaultdict(list)}
    with gzip.open(data_path("weka/traces.rle.jsonl.gz")) as lines:
        for trace in map(json.loads, lines):
            observe(trace, seen["agent"])
            for subagent in (each for each in trace["requests"] if each["type"] == "subagent"):
                observe(subagent, seen["subagent"])
    for workload, samples in seen.items():
        print(f"{workload}:")
        for name, values in samples.items():
            median, sigma = fit_wait(values) if name in WAITS else fit_size(values)
            print(f"  {name}: {{median: {median:g}, sigma: {sigma:.2f}}}  # {len(values):,} values")
    print(f"subagent_chance: {len(seen['subagent']['turns']) / sum(seen['agent']['tool_loop.rounds']):.4f}")


if __name__ == "__main__":
    main()
