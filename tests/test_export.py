import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import CASES, block, request, write_trace

import sim
from sim.client.call import Call
from sim.client.identity import Identities
from sim.client.scopes import scopes
from sim.client.versions import Versions
from sim.compose import points
from sim.errors import InputError
from sim.studies.replicate import Replicas, TrafficSource
from sim.traces.export import write_mooncake, write_native
from sim.workload.traffic import Markers

HOSTED = "model=claude-sonnet-5", "caching.breakpoints=system+tail"
FLEET = "model=llama-3.1-8b", "fleet.block_tokens=16"
SMALL = "workload.rate=0.05", "workload.duration=5m"
HASHED = "trace.block_tokens=64"
OUT = Path("export.jsonl")


def original(*overrides, path=None):
    """The traffic, the table of its run in the order of sending, and each request's send time."""
    point = Replicas.of(points([str(path)] if path else [], overrides)[0])
    requests = sim.run(path, overrides).requests
    traffic = TrafficSource().traffic(point, 0)
    return traffic, requests.sort("arrival_s", maintain_order=True), requests["arrival_s"].to_numpy()


def as_sent(traffic, sent_s, *overrides):
    settings = Replicas.of(points([], overrides)[0]).settings
    versions = Versions(traffic, [{}], settings.start_time.timestamp())
    identities = Identities(traffic, [scopes(traffic, settings.caching, False, False)], versions)
    calls = [Call(index, index, 0, 0, 0, 0, time_s, time_s) for index, time_s in enumerate(sent_s.tolist())]
    for call in calls:
        identities.assign(call)
    return identities.tree, np.array([call.strand for call in calls])


def assert_same_reads(expected, *overrides, path=OUT):
    columns = "input_tokens", "read_tokens", "write_tokens", "output_tokens"
    assert expected["read_tokens"].sum() > 0
    assert sim.run(path, overrides).requests.select(columns).rows() == expected.select(columns).rows()


@pytest.mark.parametrize("back_end", [HOSTED, FLEET, ("model=deepseek-v4.1-flash",)])
@pytest.mark.parametrize("workload", ["chat", "agent", "rag"])
def test_generated_traffic_reads_the_same_from_a_native_export(workload, back_end):
    traffic, expected, sent_s = original(f"workload={workload}", *SMALL, "workload.tenants=2", *back_end)
    write_native(traffic, sent_s, OUT)
    assert_same_reads(expected, *back_end)


@pytest.mark.parametrize("back_end", [HOSTED, FLEET])
def test_a_cache_breaker_survives(back_end):
    overrides = *SMALL, "workload.changes={clock:{part:system,every:60}}", *back_end
    traffic, expected, sent_s = original(*overrides)
    with pytest.raises(ValueError, match="as sent"):
        write_native(traffic, sent_s, OUT)
    write_native(traffic, sent_s, OUT, as_sent(traffic, sent_s, *overrides))
    assert expected["miss_changed_tokens"].sum() > 0
    assert_same_reads(expected, *back_end)


def test_a_native_trace_keeps_its_markers_and_times_but_not_its_names():
    prompt = block("secret-rules", 3000, "system", "1h"), block("secret-question", 50)
    names = {"session": "secret-user", "tenant": "secret-firm", "model": "claude-opus-5"}
    records = [request(time_s, *prompt, ttft_s=20, **names) for time_s in (1000, 0, 10)]
    traffic, expected, sent_s = original(path=write_trace(Path("trace.jsonl"), records))
    write_native(traffic, sent_s, OUT)
    assert "secret" not in OUT.read_text()
    assert expected["read_tokens"].to_list() == [0, 0, 3000]
    assert_same_reads(expected)


@pytest.mark.parametrize("back_end", [("model=claude-sonnet-5",), ("model=llama-3.1-8b",)])
def test_a_hash_trace_reads_the_same_from_either_export(back_end):
    lines = (CASES / "vllm/roomy/trace.jsonl").read_text().splitlines()[:150]
    traffic, expected, sent_s = original(
        *back_end, HASHED, path=write_trace(Path("trace.jsonl"), map(json.loads, lines))
    )
    write_mooncake(traffic, sent_s, 64, Path("export.jsonl.gz"))
    assert_same_reads(expected, *back_end, HASHED, path=Path("export.jsonl.gz"))

    if "llama" not in back_end[0]:  # As a hash trace has it: on the last whole block, with no look-back limit.
        traffic = replace(traffic, markers=Markers(np.arange(150), traffic.input_tokens // 64, np.full(150, 300.0)))
        back_end = *back_end, "provider.lookback=1000"
    write_native(traffic, sent_s, OUT)
    assert_same_reads(expected, *back_end)


def test_mooncake_ids_are_equal_as_far_as_the_prompts_are():
    records = [request(n, block("a", 250), block(name, 100)) for n, name in enumerate("bcb")]
    traffic, _, sent_s = original(path=write_trace(Path("trace.jsonl"), records))
    write_mooncake(traffic, sent_s, 100, OUT)
    first, second, third = (json.loads(line)["hash_ids"] for line in OUT.read_text().splitlines())
    assert first == third
    assert [ours == theirs for ours, theirs in zip(first, second, strict=True)] == [True, True, False, False]
    assert len({*first, *second}) == 6


def test_a_file_is_never_overwritten():
    traffic, _, sent_s = original(*SMALL)
    OUT.write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        write_native(traffic, sent_s, OUT)
    assert OUT.read_text() == "mine"
