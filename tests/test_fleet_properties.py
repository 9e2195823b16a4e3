"""Seeded random traffic and settings, on the real fleet and on the naive one."""

import random

import pytest
from helpers import block, request
from naive_fleet import NaiveFleet

from sim.fleet.worker import Worker


def random_traffic(rng, tick_s):
    """Sessions over shared headers, which grow, retry, rewind, and repeat their answers or not."""
    root = block("root", rng.randint(1, 20))
    headers = [[root, block(f"header-{n}", rng.randint(1, 30))] for n in range(3)]
    sizes, records = {}, []
    tenants = rng.choice([[None], ["a", "b"]])
    for session in range(rng.randint(3, 14)):
        prompt, tenant = list(rng.choice([[], *headers])), rng.choice(tenants)
        time_s = rng.randint(0, 40) * tick_s
        for turn in range(rng.randint(1, 6)):
            move = rng.random()
            if move < 0.15:
                prompt = prompt[: rng.randint(0, len(prompt))]
            if move < 0.8 or not prompt:
                name = rng.choice([f"question-{session}-{turn}", f"common-{rng.randint(0, 1)}"])
                prompt = [*prompt, block(name, sizes.setdefault(name, rng.randint(1, 24)))]
            output = rng.choice([0, 1, 2, rng.randint(1, 20), rng.randint(1, 70)])
            fields = {"session": session, "tenant": tenant, "response_s": tick_s}
            records.append(request(time_s, *prompt, output_tokens=output, **fields))
            if output and rng.random() < 0.7:
                records[-1]["output_id"] = f"answer-{session}-{turn}"
                prompt = [*prompt, block(records[-1]["output_id"], max(output + rng.choice([0, 0, 0, -3, 3]), 1))]
            time_s += rng.randint(1, 12) * tick_s
    return records


def random_fleet(rng, records):
    size = rng.choice([1, 2, 4, 8, 16])
    longest = max(sum(each["tokens"] for each in record["prompt"]) + record["output_tokens"] for record in records)
    ttl_s = rng.choice([None, None, 0, 0.25, 1, 4, 16])
    return {
        "workers": rng.choice([1, 1, 2, 3]),
        "blocks": -(-longest // size) + rng.choice([0, 10, 60, 200, 2000]) // size,
        "size": size,
        "max_sequences": rng.choice([1, 3, 256, 256]),
        "budget": rng.choice([2, 16, 50, 8192]),
        # Powers of two make all sums exact, so both simulators see the same ties.
        "timing": (2**-6, rng.choice([0, 2**-10]), rng.choice([0, 2**-16])),
        "router": rng.choice(["round_robin", "least_loaded", "kv_aware"]),
        "ttl_s": ttl_s,
        "guaranteed": ttl_s is not None and rng.random() < 0.5,
    }


def overrides(workers, blocks, size, max_sequences, budget, timing, router, ttl_s, guaranteed):
    return [
        *("model=llama-3.1-8b", f"router={router}", "timing=linear"),
        *(f"timing.{key}={value}" for key, value in zip(("base_s", "token_s", "context_s"), timing, strict=True)),
        *(f"fleet.workers={workers}", f"fleet.kv_tokens={blocks * size}", f"fleet.block_tokens={size}"),
        *(f"fleet.max_num_seqs={max_sequences}", f"fleet.max_num_batched_tokens={budget}"),
        f"fleet.ttl={'null' if ttl_s is None else ttl_s}",
        f"fleet.retention={'guaranteed' if guaranteed else 'best_effort'}",
    ]


@pytest.mark.parametrize("seed", range(300))
def test_the_fleet_agrees_with_the_naive_one(seed, replay):
    rng = random.Random(seed)
    records = random_traffic(rng, tick_s=rng.choice([2**-6, 2**-3, 1]))
    fleet = random_fleet(rng, records)
    closed_loop = rng.random() < 0.4
    if closed_loop:
        # The order of turns that fall due together is only specified if they follow responses of one worker.
        for index, record in enumerate(records):
            record["time_s"] += (index**2 if fleet["workers"] > 1 else record["session"]) * 2**-32
    expected = NaiveFleet(**fleet).run(records, closed_loop)
    got = replay(records, *overrides(**fleet), f"trace.replay={'closed_loop' if closed_loop else 'open_loop'}").requests
    assert got.select(list(expected[0])).to_dicts() == expected


@pytest.mark.parametrize("seed", range(1000, 1040))
def test_blocks_are_conserved_at_every_step_boundary(seed, replay, monkeypatch):
    rng = random.Random(seed)
    records = random_traffic(rng, tick_s=2**-3)
    fleet = random_fleet(rng, records)
    start_steps, workers = Worker._start_steps, set()

    def checked(worker, alarm):
        workers.add(worker)
        pool, scheduler = worker.pool, worker._scheduler
        own = sum(
            -(-(each.last_tokens - each.finish_step + scheduler.decodes._step) // fleet["size"]) - each.pinned_blocks
            for each in scheduler.decodes.members
        )
        if scheduler.prefilling is not None:
            own += -(-scheduler.prefilling.computed_tokens // fleet["size"]) - scheduler.prefilling.pinned_blocks
        resident = sum(holding.end - holding.start for holding in pool.holdings.values())
        resident += sum(piece.copies for piece in pool._eviction._queue)
        pinned = sum(holding.pins[-1] - holding.start for holding in pool.holdings.values() if holding.pins)
        assert pool.empty_blocks >= 0
        assert pool.empty_blocks + resident + own == pool.free_blocks + pinned + own == fleet["blocks"]
        start_steps(worker, alarm)

    monkeypatch.setattr(Worker, "_start_steps", checked)
    result = replay(records, *overrides(**fleet))
    assert workers
    assert all(worker.pool.free_blocks == fleet["blocks"] for worker in workers)
    assert result.summary["input_tokens"] == sum(each["tokens"] for record in records for each in record["prompt"])
    assert result.requests["output_tokens"].to_list() == [record["output_tokens"] for record in records]
