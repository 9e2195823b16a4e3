"""Every call that was served, as columns."""

from struct import Struct

import numpy as np
import polars as pl
from msgspec.structs import astuple, fields

from sim.client.call import Call
from sim.workload.traffic import NONE, Labels, Traffic
from sim.workload.tree import Ints

CAUSES = (
    "new",
    "changed",
    "isolated",
    "below_minimum",
    "racing",
    "unmarked",
    "routed",
    "expired",
    "evicted",
    "unexplained",
)
MISS_COLUMNS = [f"miss_{cause}_tokens" for cause in CAUSES]
TOKEN_COLUMNS = ["input_tokens", "read_tokens", "write_tokens", "uncached_tokens", "output_tokens"]

_CODES = {field.name: "d" if field.type is float else "i" for field in fields(Call)}
_pack = Struct("=" + "".join(_CODES.values())).pack
ROW = np.dtype(list(_CODES.items()))


class Ledger:
    def __init__(self) -> None:
        self._rows = bytearray()

    def record(self, call: Call) -> None:
        self._rows += _pack(*astuple(call))

    def calls(self) -> pl.DataFrame:
        """A column for each field of Call, in the order of recording."""
        rows = np.frombuffer(self._rows, ROW)
        return pl.DataFrame({name: rows[name].astype("d" if code == "d" else "q") for name, code in _CODES.items()})


def request_table(calls: pl.DataFrame, traffic: Traffic, models: list[str]) -> pl.DataFrame:
    """The table that users get: a row for each request, with its costs and the cause of each token not read."""
    request = calls["request"].to_numpy()
    if len(request) != len(traffic):
        raise RuntimeError(f"{len(traffic)} requests were to be sent, but {len(request)} were served. This is a bug.")

    def names(labels: Labels) -> pl.Series:
        return _names(labels.codes[request], list(labels.names))

    # A fleet can read an answer, which was never sent.
    repeated = pl.max_horizontal("read_tokens", "repeated_tokens")
    known = pl.max_horizontal(repeated, "known_tokens")
    edited = pl.max_horizontal(known, pl.lit(pl.Series(traffic.edited_tokens[request])))
    return (
        calls.with_columns(
            session=names(traffic.session),
            tenant=names(traffic.tenant),
            model=_names(calls["model"].to_numpy(), models),
            worker=pl.when(pl.col("worker") != NONE).then("worker"),
            uncached_tokens=pl.col("input_tokens") - pl.col("read_tokens") - pl.col("write_tokens"),
            miss_isolated_tokens=known - repeated,
            miss_changed_tokens=edited - known,
            miss_new_tokens=pl.col("input_tokens") - edited,
            miss_unexplained_tokens=pl.lit(0, pl.Int64),
            changed_part=pl.when(edited > known).then(pl.lit(names(traffic.edited_part))),
        )
        .select(
            *("request", "session", "tenant", "model", "arrival_s", "first_token_s", "finish_s"),
            *TOKEN_COLUMNS,
            *("long_write_tokens", pl.selectors.ends_with("cost_usd"), "worker", "preemptions"),
            *MISS_COLUMNS,
            "changed_part",
        )
        .sort("request")
    )


def _names(codes: Ints, names: list[str]) -> pl.Series:
    return pl.Series([*names, None], dtype=pl.String).gather(codes)  # NONE picks the last.
