"""Rate limits: token buckets that refill continuously."""

from collections.abc import Callable
from math import inf

import simpy

from sim.client.call import Call
from sim.clock import STEP_END, Alarm
from sim.hosted.settings import LimitSettings


class Bucket:
    def __init__(self, per_minute: float, burst_s: float) -> None:
        self._refill_per_s = per_minute / 60
        self._capacity = self._level = self._refill_per_s * burst_s
        self._drains = 0
        self._net_per_s = self._refill_per_s
        self._since_s = -inf

    def ready_s(self, amount: float) -> float:
        """When it holds `amount`. More than it can ever hold is let through a full bucket, and leaves a debt."""
        missing = min(amount, self._capacity) - self._level
        if self._net_per_s > 0:
            return self._since_s + missing / self._net_per_s if missing > 0 else -inf
        return inf if missing > 0 else -inf

    def take(self, amount: float, now_s: float) -> None:
        if now_s > self._since_s:
            self._level = min(self._level + (now_s - self._since_s) * self._net_per_s, self._capacity)
            self._since_s = now_s
        self._level -= amount

    def change_drain(self, per_s: float, now_s: float) -> None:
        """Start a steady drain, or with a negative rate, end it."""
        self.take(0, now_s)
        self._drains += 1 if per_s > 0 else -1
        self._net_per_s = self._net_per_s - per_s if self._drains else self._refill_per_s


class RateLimit:
    """Of one model on one account. Output counts as it is generated, and requests start only while some is left."""

    def __init__(self, env: simpy.Environment, limits: LimitSettings, on_change: Callable[[float], None]) -> None:
        self._env, self._on_change = env, on_change
        self._requests, self._input, self._output = (
            Bucket(per_minute, limits.burst_s) if per_minute else None
            for per_minute in (
                limits.requests_per_minute,
                limits.input_tokens_per_minute,
                limits.output_tokens_per_minute,
            )
        )

    def ready_s(self, input_tokens: int, now_s: float) -> float:
        if self._output is not None:
            self._output.take(0, now_s)  # It can fall as well as rise.
        needs = (self._requests, 1), (self._input, input_tokens), (self._output, 0)
        return max((bucket.ready_s(amount) for bucket, amount in needs if bucket is not None), default=now_s)

    def charge(self, call: Call, input_tokens: int) -> None:
        for bucket, amount in (self._requests, 1), (self._input, input_tokens):
            if bucket is not None:
                bucket.take(amount, call.start_s)
        if self._output is None or not call.output_tokens:
            return
        if streaming_s := call.finish_s - call.first_token_s:
            per_s = call.output_tokens / streaming_s
            Alarm(self._env, call.first_token_s, STEP_END, self._change_output, per_s)
            Alarm(self._env, call.finish_s, STEP_END, self._change_output, -per_s)
        else:
            self._output.take(call.output_tokens, call.start_s)

    def _change_output(self, alarm: Alarm) -> None:
        assert self._output is not None
        self._output.change_drain(alarm.subject, alarm.time_s)
        self._on_change(alarm.time_s)
