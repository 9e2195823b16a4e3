"""Hosted caches with no cleverness: a dictionary of prefixes, searched block by block and refreshed one by one."""

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

from naive_fleet import prefixes


@dataclass
class Request:
    record: dict
    now_s: float

    def __post_init__(self):
        self.blocks = self.record["prompt"]
        answer = self.record.get("output_id", object()), self.record["output_tokens"]
        self.names = prefixes(self.record["tenant"], [*((b["id"], b["tokens"]) for b in self.blocks), answer])
        self.ends = list(accumulate(block["tokens"] for block in self.blocks))
        self.tokens = self.ends[-1]
        self.markers = [(index, block["ttl"]) for index, block in enumerate(self.blocks) if "ttl" in block]
        self.first_token_s = self.now_s + self.record["ttft_s"]
        self.finish_s = self.now_s + self.record["response_s"]


class Cache:
    """`entries` maps (prefix, lifetime) to [readable from, expiry]."""

    def __init__(self, rules):
        self.rules, self.entries = rules, {}

    def states(self, request, ends, lifetimes=None):
        """The longest of those prefixes that is readable, the longest that will be, and the longest that was."""
        found = Counter()
        for end in ends:
            for lifetime in lifetimes or self.rules["lifetimes"]:
                if entry := self.entries.get((request.names[end], lifetime)):
                    state = "lost" if entry[1] <= request.now_s else "hit" if entry[0] <= request.now_s else "pending"
                    found[state] = max(found[state], end)
        return found

    def expiry_s(self, request, lifetime):
        return (request.finish_s if self.rules["clock_starts"] == "response" else request.now_s) + lifetime

    def write(self, request, end, lifetime, readable_s):
        old = self.entries.get((request.names[end], lifetime))
        if old and old[1] > request.now_s:
            readable_s = min(readable_s, old[0])
        self.entries[request.names[end], lifetime] = [readable_s, self.expiry_s(request, lifetime)]

    def refresh(self, request, hit, lifetime):
        for end in range(1, hit + 1) if self.rules["nested_refresh"] else [hit]:
            entry = self.entries.get((request.names[end], lifetime))
            if entry and entry[1] > request.now_s and (self.rules["nested_refresh"] or entry[0] <= request.now_s):
                entry[1] = self.expiry_s(request, lifetime)

    def written(self, request):
        return []


class Breakpoints(Cache):
    def written(self, request):
        return [(request.ends[index], ttl) for index, ttl in request.markers]

    def candidates(self, request):
        kinds, position, positions = [block["kind"] for block in request.blocks], 0, []
        for index, kind in enumerate(kinds):
            merged = self.rules["merge_tool_runs"] and index and kind.startswith("tool_") and kind == kinds[index - 1]
            positions.append(position := position + (not merged))
        return [
            request.ends[index]
            for marker, _ in request.markers
            for index in range(marker + 1)
            if positions[marker] - positions[index] < self.rules["lookback"]
        ]

    def use(self, request, hit, result):
        rules, (short, long) = self.rules, self.rules["lifetimes"]
        written = [(end, ttl) for end, ttl in self.written(request) if end >= rules["minimum_tokens"]]
        long_hit = self.states(request, self.candidates(request), [long])["hit"] if rules["upgrade_rewrites"] else hit
        for token in range(request.tokens):
            lifetime = max((ttl for end, ttl in written if token < end), default=None)
            if lifetime and token >= (long_hit if lifetime == long else hit):
                result["write_tokens"] += 1
                result["long_write_tokens"] += lifetime == long
                result["read_tokens"] -= token < hit
                result["miss_unmarked_tokens"] += token < hit
        if hit:
            long_end = max((end for end, ttl in written if ttl == long), default=0)
            renewed = {"own": hit, "requested": min(hit, long_end), "shortest": 0}[rules["refresh"]]
            self.refresh(request, hit, short)
            if rules["nested_refresh"] or renewed == hit:
                self.refresh(request, renewed, long)
            if renewed < hit and rules["any_long"]:
                self.write(request, hit, short, request.now_s)
        for end, ttl in written:
            free = rules["free_entries"] and end < hit and not self.states(request, [end])["hit"]
            if end > (long_hit if ttl == long else hit) or free:
                self.write(request, end, ttl, request.first_token_s + rules["write_delay"])


class Boundaries(Breakpoints):
    def message_ends(self, request):
        """Those of eligible messages, and that of the opening developer messages."""
        kinds = [block["kind"] for block in request.blocks]
        opening = next((index for index, kind in enumerate(kinds) if kind not in ("tools", "system")), len(kinds))
        later = zip(request.ends, kinds, [*kinds[1:], None], strict=True)
        ends = [end for end, kind, after in later if kind == "user" or (kind == "tool_result" != after)]
        return ends, [request.ends[opening - 1]] * ("system" in kinds[:opening])

    def written(self, request):
        marked = super().written(request)
        if not self.rules["implicit_breakpoint"]:
            return marked[-4:]
        ends, opening = self.message_ends(request)
        lifetimes = dict.fromkeys((opening + ends)[-1:], self.rules["lifetimes"][0]) | dict(marked[-3:])
        return sorted(lifetimes.items())

    def candidates(self, request):
        marked = [request.ends[index] for index, _ in request.markers]
        found = marked[: self.rules["first_markers"]] + marked[-self.rules["latest_markers"] :]
        if self.rules["implicit_breakpoint"]:
            ends, opening = self.message_ends(request)
            found += opening + ends[-1 - self.rules["lookback"] :]
        return found


class Intervals(Cache):
    def boundaries(self, tokens):
        rules = self.rules
        ends = range(max(rules["minimum_tokens"], 1), tokens + 1)
        return [end for end in ends if (end + rules["hidden_tokens"]) % rules["interval_tokens"] == 0]

    def candidates(self, request):
        return self.boundaries(request.tokens - self.rules["fresh_tokens"])

    def states(self, request, ends):
        """Each store of a prefix is kept apart, as (readable from, expiry)."""
        found = Counter()
        for end in ends:
            for readable_s, expiry_s in self.entries.get(request.names[end], []):
                state = "lost" if expiry_s <= request.now_s else "hit" if readable_s <= request.now_s else "pending"
                found[state] = max(found[state], end)
        return found

    def use(self, request, hit, result):
        expiry_s, delay_s = self.expiry_s(request, self.rules["lifetimes"][0]), self.rules["write_delay"]
        tokens = request.tokens + request.record["output_tokens"] * self.rules["caches_output"]
        for end in self.boundaries(tokens):
            written_s = (request.first_token_s if end <= request.tokens else request.finish_s) + delay_s
            self.entries.setdefault(request.names[end], []).append(
                (request.now_s if end <= hit else written_s, expiry_s)
            )


class Units(Cache):
    def candidates(self, request):
        return range(1, request.tokens + 1)

    def use(self, request, hit, result):
        rules, lifetime = self.rules, self.rules["lifetimes"][0]
        if hit:
            self.refresh(request, hit, lifetime)
        step = rules["interval_tokens"] or request.tokens
        for end in {request.repeated, request.tokens, *range(step, request.tokens, step)}:
            if end > hit and end >= rules["minimum_tokens"]:
                self.write(request, end, lifetime, request.first_token_s + rules["write_delay"])
        end = request.tokens + request.record["output_tokens"]
        if rules["caches_output"] and request.tokens < end >= rules["minimum_tokens"]:
            self.write(request, end, lifetime, request.finish_s + rules["write_delay"])


class Objects(Cache):
    written = Breakpoints.written

    def candidates(self, request):
        return [end for end, _ in self.written(request) if end >= self.rules["minimum_tokens"]][-1:]

    def states(self, request, ends):
        expiries = {end: self.entries[request.names[end]] for end in ends if request.names[end] in self.entries}
        return Counter({"hit" if expiry_s > request.now_s else "lost": end for end, expiry_s in expiries.items()})

    def use(self, request, hit, result):
        for end, ttl in self.written(request):
            if end >= self.rules["minimum_tokens"] and self.entries.get(request.names[end], 0) <= request.now_s:
                self.entries[request.names[end]] = request.now_s + ttl
                result["token_seconds"] += end * ttl
        result["write_tokens"] = 0 if hit else sum(self.candidates(request))


def simulate(mechanism, rules, records, accounts):
    """Requests take the accounts in turn. Returns each one's counters."""
    caches, sent, results = [mechanism(rules) for _ in range(accounts)], set(), {}
    step = rules["report_tokens"]
    for turn, index in enumerate(sorted(range(len(records)), key=lambda index: records[index]["time_s"])):
        request, own = Request(records[index], records[index]["time_s"]), caches[turn % accounts]
        prompt = request.names[1 : request.tokens + 1]
        request.repeated = sum(name in sent for name in prompt)
        sent.update(prompt)
        states = {cache: cache.states(request, cache.candidates(request)) for cache in caches}
        hit = states[own]["hit"]
        result = results[index] = Counter(read_tokens=hit // step * step)
        elsewhere = [
            found[state] for found in states.values() if found is not states[own] for state in ("hit", "pending")
        ]
        reaches = {
            "racing": states[own]["pending"] // step * step,
            "routed": max(elsewhere, default=0) // step * step,
            "expired": max(found["lost"] for found in states.values()) // step * step,
            "below_minimum": max((end for end, _ in own.written(request) if end < rules["minimum_tokens"]), default=0),
            "unmarked": request.tokens,
        }
        if request.repeated < rules["minimum_tokens"] and not hit:
            reaches = {"below_minimum": request.tokens}
        for token in range(result["read_tokens"], request.repeated):
            result[f"miss_{next(cause for cause, end in reaches.items() if token < end)}_tokens"] += 1
        own.use(request, hit, result)
    return [results[index] for index in range(len(records))]
