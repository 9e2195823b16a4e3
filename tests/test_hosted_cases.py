import json

import pytest
from helpers import CASES

import sim

ALL = [json.loads(line) for line in (CASES / "hosted.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", ALL, ids=lambda case: case["name"])
def test_case(case, replay):
    if "refused" in case["expect"]:
        with pytest.raises(sim.InputError, match=case["expect"]["refused"]):
            replay(case["trace"], *case["settings"])
        return
    result = replay(case["trace"], *case["settings"])
    for name, expected in case["expect"].items():
        if isinstance(expected, list):
            assert result.requests.drop_nulls("request")[name].to_list() == expected
        else:
            assert result.summary[name] == pytest.approx(expected, rel=1e-6)
