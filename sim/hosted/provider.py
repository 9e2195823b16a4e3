"""A hosted back end: a cache for each model, and no queue."""

from math import isnan

from sim.client.call import Call, Done
from sim.hosted.caches import PromptCache
from sim.hosted.settings import LatencySettings
from sim.workload.traffic import Traffic


class Hosted:
    def __init__(self, caches: list[PromptCache], latency: LatencySettings, traffic: Traffic, done: Done) -> None:
        self._caches = caches
        self._latency = latency
        self._done = done
        self._recorded = None
        if traffic.ttft_s is not None and traffic.response_s is not None:
            self._recorded = traffic.ttft_s.data, traffic.response_s.data

    def submit(self, call: Call) -> None:
        cache, latency = self._caches[call.model], self._latency
        cache.read(call)
        read = call.read_tokens
        ttft_s = latency.base_s + (call.input_tokens - read) * latency.prefill_token_s + read * latency.read_token_s
        streaming_s = call.output_tokens * latency.output_token_s
        response_s = ttft_s + streaming_s
        if self._recorded is not None:
            recorded_ttft_s, recorded_response_s = (times[call.request] for times in self._recorded)
            if not isnan(recorded_ttft_s):
                ttft_s, response_s = recorded_ttft_s, recorded_ttft_s + streaming_s
            if not isnan(recorded_response_s):
                ttft_s, response_s = min(ttft_s, recorded_response_s), recorded_response_s
        call.first_token_s = call.arrival_s + ttft_s
        call.finish_s = call.arrival_s + response_s
        cache.write(call)
        self._done(call)
