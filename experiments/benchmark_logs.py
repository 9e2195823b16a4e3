"""Time `run` and `advise` on 100,000 logged requests, beside `kvleak tune`, and read 5 GB of transcripts.

python experiments/benchmark_logs.py --kvleak PEER_VENV/bin/kvleak
"""

import argparse
import gzip
import json
import re
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from measure import PREFIXSIM, data_path, markdown_table, measure

COPIES = 5
"""Of the 19,431 requests of the largest public folder, each moved by more than the folder's span."""
COPY_SHIFT = timedelta(days=45)
IDS = re.compile(r'("(?:id|uuid|parentUuid|sessionId|requestId|agentId)": ?")')
TIMES = re.compile(r'(?<="timestamp":")[^"]+')
REMOVED_TEXT = re.compile(r"<(\d+) chars>")


def write_transcripts(folder, copies, with_text):
    """The public transcripts have their text removed. Real ones have it, and are several times larger."""
    folder.mkdir()
    for path in sorted(data_path("claude-code/entireio+cli").glob("*.gz")):
        original = gzip.decompress(path.read_bytes()).decode()
        if with_text:
            original = REMOVED_TEXT.sub(lambda removed: "x" * int(removed[1]), original)
        for copy in range(copies):
            shift = copy * COPY_SHIFT
            text = TIMES.sub(lambda time, shift=shift: (datetime.fromisoformat(time[0]) + shift).isoformat(), original)
            (folder / f"{copy}-{path.stem}").write_text(IDS.sub(rf"\g<1>{copy}-", text))
    return sum(path.stat().st_size for path in folder.iterdir())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvleak", required=True, help="the peer's program, in a virtual environment of its own")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--large-gb", type=float, default=5, help="0 skips the large input")
    arguments = parser.parse_args()
    rows = []

    def time_commands(folder, size_bytes, names, rounds):
        runs = {name: [] for name in names}
        for turn in range(rounds):
            for name in names:
                ours = [PREFIXSIM, name, folder, "report=false", f"out={folder}-{name}-{turn}"]
                runs[name].append(
                    measure(
                        [arguments.kvleak, "tune", "--path", folder, "--since", "2020-01-01"]
                        if name == "tune"
                        else ours
                    )
                )
        requests = json.loads(Path(f"{folder}-run-0/summary.json").read_text())["requests"]
        for name, measured in runs.items():
            wall_s, memory_mib = (median(column) for column in zip(*measured, strict=True))
            command = "kvleak tune" if name == "tune" else f"prefixsim {name}"
            rows.append(
                [f"{requests:,}", f"{size_bytes / 1e6:,.0f} MB", command, f"{wall_s:.1f} s", f"{memory_mib:,.0f} MiB"]
            )

    with TemporaryDirectory() as scratch:
        bare, full, large = (Path(scratch, name) for name in ("bare", "full", "large"))
        time_commands(bare, write_transcripts(bare, COPIES, False), ["tune", "run", "advise"], arguments.rounds)
        size_bytes = write_transcripts(full, COPIES, True)
        time_commands(full, size_bytes, ["tune", "run"], arguments.rounds)
        if copies := -int(-arguments.large_gb * 1e9 * COPIES // size_bytes):
            time_commands(large, write_transcripts(large, copies, True), ["run"], 1)
    print(markdown_table(["Requests", "Transcripts", "Command", "Whole process", "Peak memory"], rows))


if __name__ == "__main__":
    main()
