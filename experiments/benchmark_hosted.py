"""Time a million generated agent requests on each provider, and long sessions against short ones."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import PREFIXSIM, markdown_table, measure

MODELS = "claude-sonnet-5", "gpt-5.6-terra", "gpt-5.5", "gemini-3.8-flash", "deepseek-v4-pro", "grok-4.6"
MILLION = ["workload=agent", "workload.rate=0.165", "workload.duration=1d"]
SESSION_REQUESTS = 200_000


def run(settings):
    with TemporaryDirectory() as out:
        wall_s, memory_mib = measure([PREFIXSIM, "run", *settings, "report=false", f"out={out}"])
        return json.loads(Path(out, "summary.json").read_text()), wall_s, memory_mib


def microseconds_a_request(model, turns):
    """Sessions of exactly that many requests, never compacted."""
    shape = [f"workload.turns={turns}", "workload.tool_loop.rounds=0", "workload.compaction=null"]
    amount = [
        "workload.arrivals=constant",
        f"workload.rate={SESSION_REQUESTS / turns / 86_400}",
        "workload.duration=1d",
    ]
    summary, wall_s, _ = run(["workload=agent", *shape, *amount, f"model={model}"])
    return f"{wall_s / summary['requests'] * 1e6:.1f} µs"


def main():
    rows = []
    for model in MODELS:
        summary, wall_s, memory_mib = run([*MILLION, f"model={model}"])
        sessions = (microseconds_a_request(model, turns) for turns in (10, 400))
        rows.append([model, f"{summary['requests']:,}", f"{wall_s:.1f} s", f"{memory_mib:,.0f} MiB", *sessions])
    print(markdown_table(["Model", "Requests", "Whole process", "Peak memory", "10 turns", "400 turns"], rows))


if __name__ == "__main__":
    main()
