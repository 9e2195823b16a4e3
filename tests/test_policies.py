"""Pings, pre-warming, staggering, rate limits and gateways."""

import polars as pl
import pytest
from helpers import block, misses, request

import sim

SYSTEM = block("system", 50_000, "system", "5m")


def ask(time_s, header=SYSTEM, number=0, **fields):
    return request(time_s, header, block(f"question-{time_s}-{number}", 50), **fields)


def test_pings_follow_a_session_s_latest_request_and_count_in_costs_only(replay):
    records = [ask(time_s, session="a") for time_s in (0, 100, 1000)]
    result = replay(records, "caching.ping_every=270s", "caching.max_pings=3")
    pings = result.requests.filter(purpose="ping")
    assert pings["arrival_s"].to_list() == [370, 640, 910, 1270, 1540, 1810]
    assert pings["request"].is_null().all()
    assert (result.summary["requests"], result.summary["read_tokens"]) == (3, 100_000)
    assert result.summary["input_cost_usd"] == pytest.approx(0.125 + 8 * 0.01 + 3 * 0.0001)
    assert result.summary["no_cache_input_cost_usd"] == pytest.approx(3 * 0.1001)


def test_requests_without_sessions_are_pinged_by_their_prefix(replay):
    summary = replay([ask(time_s) for time_s in (0, 100, 200)], "caching.ping_every=270s").summary
    assert summary["pings"] == 10


def test_a_late_ping_pays_for_a_write_and_a_thinking_one_for_its_output(replay):
    settings = "caching.ping_every=6m", "caching.max_pings=1", "caching.ping_output_tokens=1000"
    assert replay([ask(0)], *settings).summary["ping_cost_usd"] == pytest.approx(0.125 + 0.01)


def test_pings_keep_a_fleet_s_prefix_alive(replay):
    fleet = "model=llama-3.1-8b", "fleet.block_tokens=16", "fleet.ttl=5m"
    result = replay([ask(0, session="a"), ask(1000, session="a")], *fleet, "caching.ping_every=4m")
    assert result.summary["read_tokens"] == 50_000
    assert result.summary["gpu_hours"] < 1010 / 3600


def test_a_prewarm_pays_for_the_write_and_spares_the_wait(replay):
    records = [ask(0, number=number, session="job") for number in range(4)]
    cold, warm = replay(records).summary, replay(records, "caching.prewarm=10s").summary
    assert (warm["pings"], warm["read_tokens"]) == (1, 200_000)
    assert warm["ping_cost_usd"] == pytest.approx(0.125)
    assert warm["ttft_p50_s"] < cold["ttft_p50_s"] / 3


@pytest.mark.parametrize("model", ["claude-sonnet-5", "gpt-5.6-terra", "gemini-3.8-flash"])
def test_staggered_requests_wait_for_the_first_response(replay, model):
    records = [ask(0, number=number, ttft_s=2) for number in range(4)]
    got = replay(records, f"model={model}", "caching.stagger=true").requests
    assert got["read_tokens"].to_list() == [0, 50_000, 50_000, 50_000]
    assert got["first_token_s"].to_list() == [2, 4, 4, 4]
    assert got["arrival_s"].to_list() == [0] * 4


def test_requests_are_let_through_at_the_refill_rate_after_a_burst(replay):
    got = replay([ask(0, number=number) for number in range(6)], "limits.requests_per_minute=3").requests
    assert got["start_s"].to_list() == pytest.approx([0, 0, 0, 20, 40, 60])


@pytest.mark.parametrize(("model", "last_start_s"), [("claude-sonnet-5", 40), ("gpt-5.6-terra", 190.25)])
def test_reads_count_towards_the_input_limit_as_the_provider_says(replay, model, last_start_s):
    records = [ask(10 * turn) for turn in range(5)]
    got = replay(records, f"model={model}", "limits.input_tokens_per_minute=60000").requests
    assert got["start_s"][4] == pytest.approx(last_start_s)


def test_output_counts_as_it_is_generated(replay):
    writer = ask(0, output_tokens=1200, ttft_s=10, response_s=20)
    got = replay([writer, ask(12), ask(18), ask(30)], "limits.output_tokens_per_minute=600").requests
    # The bucket of 600 ends 500 in debt, plus the one token of the second answer, and refills by 10 a second.
    assert got["start_s"].to_list() == pytest.approx([0, 12, 70.1, 70.1])


def test_an_entry_can_expire_while_its_reader_is_throttled(replay):
    limits = "limits.requests_per_minute=0.1", "limits.burst=10m"
    got = replay([ask(0), ask(30)], *limits).requests
    assert got["start_s"][1] == 600
    assert misses(got, 1) == {"expired": 50_000, "new": 50}


def test_a_prompt_larger_than_the_bucket_does_not_hang(replay):
    got = replay([ask(0, block("a", 5000)), ask(0, block("b", 5000))], "limits.input_tokens_per_minute=1010").requests
    assert got["start_s"].to_list() == pytest.approx([0, 300])


def test_a_throttled_request_falls_back_to_a_model_with_its_own_cache_and_price(replay):
    gateway = "gateway.fallback_model=claude-opus-5", "gateway.fallback_after=5", "limits.requests_per_minute=1"
    got = replay([ask(0), ask(10), ask(100)], *gateway).requests
    assert got["model"].to_list() == ["claude-sonnet-5", "claude-opus-5", "claude-sonnet-5"]
    assert got["start_s"].to_list() == [0, 15, 100]
    assert misses(got, 1) == {"isolated": 50_000, "new": 50}
    assert got["input_cost_usd"][1] == pytest.approx(0.31275)


def test_a_share_of_errors_falls_back():
    result = sim.run(overrides=["gateway.fallback_model=gpt-5.6-terra", "gateway.error_share=0.25"])
    assert (result.requests["model"] == "gpt-5.6-terra").mean() == pytest.approx(0.25, abs=0.03)
    assert result.breakdown["value"].to_list() == ["claude-sonnet-5", "gpt-5.6-terra"]


def test_a_gateway_uses_the_fleet_s_routers():
    routers = "router=round_robin,random,least_loaded,sticky,kv_aware"
    table = sim.sweep(overrides=["gateway.accounts=4", routers]).table
    routed = dict(table.select("router", pl.col("miss_routed_tokens") / pl.col("input_tokens")).rows())
    assert max(routed["sticky"], routed["kv_aware"]) < 0.05 < 0.1 < min(routed["random"], routed["round_robin"])


def test_each_account_has_its_own_limit(replay):
    records = [ask(0, number=number) for number in range(4)]
    got = replay(records, "gateway.accounts=2", "limits.requests_per_minute=1").requests
    assert got.select("worker", "start_s").rows() == [(0, 0), (1, 0), (0, 60), (1, 60)]


@pytest.mark.parametrize("model", ["claude-sonnet-5", "gpt-5.6-terra", "gemini-3.8-flash", "gpt-5.5", "llama-3.1-8b"])
def test_the_runs_of_a_scheduled_job_share_the_pings_of_their_header(model):
    got = sim.run(overrides=["workload=cron", f"model={model}", "caching.ping_every=4m"]).requests
    assert got.filter(purpose="ping")["input_tokens"].to_list() == [20_000] * (143 * 2 + 10)
    assert got.filter(purpose="request")["read_tokens"][1:].min() > 18_000


def test_each_tenant_s_header_is_pinged(replay):
    records = [ask(0, tenant="a"), ask(10, tenant="b"), ask(1000, tenant="a"), ask(1010, tenant="b")]
    assert replay(records, "caching.ping_every=4m").summary["read_tokens"] == 100_000


def test_a_one_off_request_does_not_stop_a_conversation_s_pings(replay):
    opening = block("opening", 9000, ttl="5m")
    records = [request(0, SYSTEM, opening), ask(10), ask(20), request(1000, SYSTEM, opening, block("more", 9))]
    assert replay(records, "caching.ping_every=4m").requests["read_tokens"][3] == 59_000


def test_a_throttled_request_starts_once_its_prefix_is_readable(replay):
    got = replay([ask(0), ask(0.1)], "limits.input_tokens_per_minute=60000").requests
    assert got["start_s"].to_list() == pytest.approx([0, 0.6 + 50_050 * 50e-6])
    assert got["read_tokens"].to_list() == [0, 50_000]


def test_pings_run_from_a_throttled_request_s_start(replay):
    records = [ask(0, session="a"), ask(30, session="a")]
    limits = "limits.requests_per_minute=0.1", "limits.burst=10m"
    got = replay(records, *limits, "caching.ping_every=4m", "caching.max_pings=2").requests
    assert got["start_s"][1] == 600
    assert got.filter(purpose="ping")["arrival_s"].to_list() == [840, 1080]


@pytest.mark.parametrize(
    ("settings", "prewarms", "note"),
    [
        ("workload.arrivals=constant", 360, None),
        ("workload.arrivals=concurrency workload.concurrency=5", 5, "start on another's response"),
        ("workload=cron", 1, "only the first with each prefix"),
    ],
)
def test_a_run_says_when_sessions_go_without_a_prewarm(settings, prewarms, note):
    result = sim.run(overrides=[*settings.split(), "caching.prewarm=10s"])
    assert result.summary["pings"] == prewarms
    assert [note in each for each in result.assumptions if "pre-warmed" in each] == ([True] if note else [])
