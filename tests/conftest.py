from itertools import count

import pytest
from helpers import assert_ledger_adds_up, write_trace

import sim


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def replay(tmp_path):
    """Runs records as a trace, and checks the invariants of every ledger on the way."""
    numbers = count()

    def run(records, *overrides):
        result = sim.run(write_trace(tmp_path / f"trace-{next(numbers)}.jsonl", records), overrides)
        assert_ledger_adds_up(result.requests)
        return result

    return run
