import polars as pl
import pytest
from helpers import assert_ledger_adds_up

import sim

SHAPE = "request", "session", "input_tokens", "output_tokens"
FIXED = ["workload.turns=4", "workload.question=100", "workload.answer=300", "workload.think=30s"]


def generated(*overrides):
    requests = sim.run(overrides=overrides).requests
    assert_ledger_adds_up(requests)
    return requests


def think_gaps(requests):
    return requests.select(pl.col("arrival_s") - pl.col("finish_s").shift().over("session")).to_series().drop_nulls()


@pytest.mark.parametrize("workload", ["chat", "agent"])
@pytest.mark.parametrize("back_end", [["model=claude-sonnet-5"], ["model=llama-3.1-8b", "router=random"]])
def test_a_seed_repeats_exactly(workload, back_end):
    first, again, other = (generated(f"workload={workload}", *back_end, f"seed={seed}") for seed in (3, 3, 4))
    assert first.equals(again)
    assert not first.select(SHAPE).equals(other.select(SHAPE))


@pytest.mark.parametrize("workload", ["chat", "agent"])
def test_policies_change_the_times_but_not_the_traffic(workload):
    traffic = f"workload={workload}", "workload.subagent_chance=0"
    hosted = generated(*traffic, "caching.ttl=1h")
    fleet = generated(*traffic, "model=llama-3.1-8b", "fleet.workers=2", "router=sticky")
    assert hosted.select(SHAPE).equals(fleet.select(SHAPE))
    assert not hosted["arrival_s"].equals(fleet["arrival_s"])
    assert think_gaps(hosted).to_list() == pytest.approx(think_gaps(fleet).to_list(), abs=1e-6)


def test_a_higher_rate_keeps_the_sessions_of_a_lower_one():
    slow, fast = (generated(f"workload.rate={rate}").select(SHAPE) for rate in (0.02, 0.04))
    assert fast.head(len(slow)).equals(slow)


def test_sessions_start_as_a_poisson_process():
    starts = generated("workload.turns=1", "workload.rate=2", "workload.duration=5000")["arrival_s"]
    assert len(starts) == pytest.approx(10_000, abs=300)
    assert starts.max() < 5000
    assert starts.diff().std() == pytest.approx(0.5, rel=0.05)


def test_the_history_grows_and_each_turn_follows_a_think_time():
    requests = generated(*FIXED)
    assert think_gaps(requests).to_list() == pytest.approx([30] * (len(requests) * 3 // 4))
    session = requests.filter(session="chat-5")
    assert session["input_tokens"].to_list() == [3100, 3500, 3900, 4300]
    assert session["read_tokens"].to_list() == [3000, 3100, 3500, 3900]


def test_a_fleet_reads_the_last_answer_too():
    session = generated(*FIXED, "model=llama-3.1-8b", "fleet.block_tokens=1").filter(session="chat-5")
    assert session["read_tokens"].to_list() == [3000, 3399, 3799, 4199]


@pytest.mark.parametrize(
    ("prompt", "reads"),
    [
        ("[context,system,history,question]", [0, 0, 0, 0]),
        ("[system,context,history,question]", [3000] * 4),
        ("[system,history,context,question]", [3000, 3000, 3400, 3800]),
        ("[system,history,question,context]", [3000, 3100, 3500, 3900]),
        ("[system,question,context]", [3000] * 4),
    ],
)
def test_a_part_of_each_request_s_own_cuts_the_prefix_where_it_stands(prompt, reads):
    own = "+workload.parts.context={tokens:500,scope:request}"
    session = generated(*FIXED, own, f"workload.prompt={prompt}", "caching.mode=ideal").filter(session="chat-5")
    assert session["read_tokens"].to_list() == reads


@pytest.mark.parametrize(
    ("method", "inputs", "outputs"),
    [
        ("prune", [3100, 3500, 3900, 3500, 3900, 3500], [300] * 6),
        ("summarise", [3100, 3500, 3900, 4400, 3600, 4000, 4500, 3600], [300, 300, 300, 500, 300, 300, 500, 300]),
    ],
)
def test_a_long_history_is_compacted(method, inputs, outputs):
    compaction = f"workload.compaction={{at_tokens:1000,keep_tokens:500,method:{method}}}"
    session = generated(*FIXED, "workload.turns=6", compaction).filter(session="chat-5")
    assert session["input_tokens"].to_list() == inputs
    assert session["output_tokens"].to_list() == outputs
    compacted = session.filter(changed_part="history")
    assert compacted["read_tokens"].to_list() == [3000, 3000]
    assert compacted["miss_new_tokens"].to_list() == [100, 100]
