"""Situations from users' public reports. The answers are arithmetic on the providers' rules."""

import polars as pl
import pytest
from helpers import block, request

import sim

PREFIX = block("prefix", 50_000, "system", "5m")
PREFIX_USD = 0.1
"""At Sonnet 5's plain input price."""


@pytest.mark.parametrize(
    ("setting", "cost"), [("caching.ttl=5m", 1.25), ("caching.ttl=1h", 2), ("caching.mode=none", 1)]
)
def test_a_longer_lifetime_cannot_mend_a_prefix_that_breaks_every_turn(replay, setting, cost):
    records = [request(5 * turn, PREFIX | {"id": f"prefix-{turn}"}, session="a") for turn in range(10)]
    summary = replay(records, setting).summary
    assert summary["input_cost_usd"] == pytest.approx(10 * cost * PREFIX_USD)
    assert (summary["miss_expired_tokens"], summary["miss_changed_tokens"]) == (0, 9 * 50_000)


@pytest.mark.parametrize(("rebuilds", "winner"), [(78, "5m"), (80, "1h")])
def test_1h_wins_when_over_39_5_percent_of_the_writes_are_rebuilds(replay, rebuilds, winner):
    firsts = [request(0, PREFIX | {"id": number}) for number in range(200 - rebuilds)]
    records = firsts + [first | {"time_s": 1200} for first in firsts[:rebuilds]]
    assert min(["5m", "1h"], key=lambda ttl: replay(records, f"caching.ttl={ttl}").summary["cost_usd"]) == winner


@pytest.mark.parametrize(("pings", "pay"), [(11, True), (12, False)])
def test_at_most_11_pings_in_a_row_can_pay(replay, pings, pay):
    prefix = PREFIX | {"tokens": 150_000}
    records = [request(time_s, prefix, session="a") for time_s in (0, 270 * pings + 100)]
    plain = replay(records, "model=claude-sonnet-4.6").summary["input_cost_usd"]
    pinged = replay(records, "model=claude-sonnet-4.6", "caching.ping_every=270", "caching.max_pings=20").requests
    assert pinged.filter(purpose="ping")["cost_usd"][0] == pytest.approx(0.045)
    assert (pinged.filter(pl.col("arrival_s") <= records[1]["time_s"])["input_cost_usd"].sum() < plain) == pay


@pytest.mark.parametrize(("idle_minutes", "lost"), [(15, 0.08), (50, 0.25), (61, 1)])
def test_1h_entries_can_be_lost_early(replay, idle_minutes, lost):
    records = [request(turn * idle_minutes * 60, PREFIX | {"ttl": "1h"}) for turn in range(2001)]
    summary = replay(records, "provider.survival=[[5m,1],[10m,0.92],[20m,0.92],[45m,0.75],[1h,0.75]]").summary
    assert 1 - summary["read_tokens"] / (2000 * 50_000) == pytest.approx(lost, abs=0.025)
    assert summary["miss_evicted_tokens"] / (2000 * 50_000) == pytest.approx(min(lost, 0.25), abs=0.025)


@pytest.mark.parametrize(("affinity", "cost"), [("300s", 1.37), ("1h", 0.1)])
def test_a_gateway_s_affinity_lapses_before_the_cache_does(replay, affinity, cost):
    prefixes = [PREFIX | {"id": number, "ttl": "1h"} for number in range(3000)]
    records = [request(time_s, prefix, session=prefix["id"]) for time_s in (0, 360) for prefix in prefixes]
    returns = replay(records, "gateway.accounts=3", "router=random", f"gateway.affinity={affinity}").requests[3000:]
    assert returns["input_cost_usd"].mean() / PREFIX_USD == pytest.approx(cost, abs=0.04)
    assert (returns["read_tokens"] + returns["miss_routed_tokens"] == 50_000).all()


@pytest.mark.parametrize(("caches", "hit_rate"), [(1, 0.86), (2, 0.74), (4, 0.56), (8, 0.36)])
def test_random_routing_over_n_caches_keeps_more_than_one_nth(caches, hit_rate):
    workload = (
        "turns=10",
        "think=5",
        "question=1499",
        "answer=1",
        "parts.system={tokens:10001,scope:session}",
        "rate=0.5",
    )
    gateway = [f"gateway.accounts={caches}", "router=random"] * (caches > 1)
    summary = sim.run(overrides=[*(f"workload.{each}" for each in workload), *gateway]).summary
    assert summary["hit_rate"] == pytest.approx(hit_rate, abs=0.01)


def test_120_requests_a_minute_need_8_cache_keys(replay):
    records = [request(number / 2, PREFIX, ttft_s=0) for number in range(2400)]

    def spilt(keys, share):
        settings = "model=gpt-5.4", f"caching.key={keys}", f"provider.spill_share={share}"
        return (replay(records, *settings).requests["miss_routed_tokens"] > 0).mean()

    assert spilt(8, 1) == 0 < spilt(7, 1)
    assert spilt(1, 1) == pytest.approx(105 / 120)
    assert spilt(1, 0.2) == pytest.approx(0.2 * 105 / 120, abs=0.02)


def test_gemini_s_storage_is_rented_by_the_hour(replay):
    explicit = "model=gemini-3.8-flash", "caching.mode=explicit"
    assert replay([request(0, PREFIX | {"ttl": "15m"})], *explicit).summary["storage_cost_usd"] == pytest.approx(0.0125)
    for reads, pays in (73, False), (75, True):  # In 100 hours, after the object is made.
        records = [request(turn * 4000, PREFIX | {"ttl": "100h"}) for turn in range(reads + 1)]
        got = replay(records, *explicit).requests
        saved_usd = (got["no_cache_input_cost_usd"] - got["input_cost_usd"])[1:].sum()
        assert (saved_usd > got["storage_cost_usd"].sum()) == pays


def test_1h_writes_are_priced_as_such(replay):
    written = block("history", 533_800, ttl="1h")
    records = [request(0, written, block("question", 1900), output_tokens=16_300)]
    records += [request(60 * turn, written, output_tokens=0) for turn in range(1, 10)]
    assert replay(records, "model=claude-fable-5").summary["cost_usd"] == pytest.approx(16.31, abs=0.01)


@pytest.mark.parametrize(("calls", "pays"), [(62, False), (65, True)])
def test_pruning_pays_after_about_63_calls(replay, calls, pays):
    head, pruned, rest = block("head", 10_000), block("pruned", 4036), block("rest", 28_164)

    def cost(*later):
        records = [request(0, head, pruned, rest), *(request(10 * turn, *later) for turn in range(1, calls + 1))]
        return replay(records, "model=gemini-3.8-flash").summary["input_cost_usd"]

    assert (cost(head, rest) < cost(head, pruned, rest)) == pays
