"""The requests that wait for one model on one account."""

from collections import deque
from collections.abc import Callable
from math import inf

import simpy

from sim.client.call import Call, Done
from sim.clock import SEND, Alarm
from sim.hosted.limits import RateLimit
from sim.hosted.service import Service
from sim.hosted.settings import LimitSettings


class Lane:
    """First come, first served. A throttled request starts as soon as it may, with no back-off."""

    def __init__(
        self,
        env: simpy.Environment,
        service: Service,
        limits: LimitSettings,
        stagger: bool,
        patience_s: float,
        done: Done,
        give_up: Callable[[Call], None],
    ) -> None:
        self._env, self._service = env, service
        self._limit = RateLimit(env, limits, self._start_some)
        self._stagger, self._patience_s = stagger, patience_s
        self._done, self._give_up = done, give_up
        self._waiting: deque[Call] = deque()
        self._alarm: Alarm | None = None

    def enqueue(self, call: Call) -> None:
        self._waiting.append(call)
        if len(self._waiting) == 1:
            self._start_some(call.start_s)

    def _start_some(self, now_s: float) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None
        service, waiting = self._service, self._waiting
        while waiting:
            call = waiting[0]
            call.start_s = now_s
            if self._stagger and (readable_s := service.racing_until_s(call)) > now_s:
                Alarm(self._env, readable_s, SEND, self._resume, waiting.popleft())
                continue
            # Worked out at each try, since an entry can expire while its reader waits.
            free_tokens = 0 if service.rules.reads_count else service.cached_tokens(call, call.worker)
            ready_s = self._limit.ready_s(call.input_tokens - free_tokens, now_s)
            if ready_s <= now_s:
                service.serve(waiting.popleft())
                self._limit.charge(call, call.input_tokens - (0 if service.rules.reads_count else call.read_tokens))
                self._done(call)
            elif (last_s := call.arrival_s + self._patience_s) <= now_s:
                self._give_up(waiting.popleft())
            else:
                retry_s = min(ready_s, last_s)
                if not service.rules.reads_count and (readable_s := service.racing_until_s(call)) > now_s:
                    retry_s = min(retry_s, readable_s)  # It then needs less of the limit.
                if retry_s < inf:
                    self._alarm = Alarm(self._env, retry_s, SEND, lambda alarm: self._start_some(alarm.time_s))
                return

    def _resume(self, alarm: Alarm) -> None:
        """Staggered requests go back ahead of those that arrived after them."""
        call, waiting = alarm.subject, self._waiting
        place = next((index for index, other in enumerate(waiting) if other.arrival_s > call.arrival_s), len(waiting))
        waiting.insert(place, call)
        self._start_some(alarm.time_s)
