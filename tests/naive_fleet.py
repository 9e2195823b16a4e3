"""A fleet with no cleverness: every token has a name, every block is an object, and every step is taken."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from math import inf


@cache
def chain(before, token, _names=count(1)):  # noqa: B008
    """A number for a prefix, from that of the prefix one token shorter."""
    return next(_names)


def prefixes(scope, blocks):
    """The number of each prefix of a token sequence, the empty one first."""
    found = [chain(0, scope)]
    for name, tokens in blocks:
        for index in range(tokens):
            found.append(chain(found[-1], (name, index)))
    return found


@dataclass(eq=False)
class Block:
    content: int | None = None
    users: int = 0
    stale: bool = False


@dataclass(eq=False)
class Request:
    index: int
    record: dict
    prefixes: list
    input_tokens: int
    tokens: int
    computed: int = 0
    blocks: list = field(default_factory=list)
    result: dict = field(default_factory=lambda: {"preemptions": 0})


class Worker:
    def __init__(self, fleet, blocks):
        self.fleet = fleet
        self.free = [Block() for _ in range(blocks)]
        self.cache = {}
        self.waiting, self.running = [], []
        self.step_end_s = None
        self.batch = []
        self.expiry_s = {}
        self.guarantees = []

    def hit(self, request, tokens):
        found = []
        for end in range(self.fleet.size, tokens, self.fleet.size):
            if request.prefixes[end] not in self.cache:
                break
            found.append(self.cache[request.prefixes[end]])
        return found

    def use(self, block):
        if not block.users:
            self.free.remove(block)
        block.users += 1

    def let_go(self, blocks):
        for block in reversed(blocks):
            block.users -= 1
            if not block.users:
                self.free.insert(len(self.free) if block.content else 0, block)

    def forget(self, block, cause):
        block.stale = False
        if block.content:
            del self.cache[block.content]
            self.fleet.lost[block.content] = cause
            block.content = None

    def grow(self, request, tokens):
        needed = -(-(request.computed + tokens) // self.fleet.size) - len(request.blocks)
        if needed > len(self.free):
            return False
        for block in self.free[:needed]:
            self.forget(block, "evicted")
            self.use(block)
            request.blocks.append(block)
        request.computed += tokens
        return True

    def publish(self, request, merge):
        """A second copy of a cached block stays private, with all behind it, until it is merged on release."""
        place = None
        for index in range(request.computed // self.fleet.size):
            block, content = request.blocks[index], request.prefixes[(index + 1) * self.fleet.size]
            if block.content:
                continue
            if content not in self.cache:
                block.content, self.cache[content] = content, block
                self.fleet.written.add(content)
            elif merge:
                old = request.blocks[index] = self.cache[content]
                block.users, block.stale = 0, True
                self.free.insert(len(self.free) if old.users and not place else self.free.index(place or old), block)
                place = block
                self.use(old)
            else:
                break

    def release(self, request, now_s, finished):
        self.running.remove(request)
        self.publish(request, merge=True)
        expiry_s = request.result["arrival_s"] + self.fleet.ttl_s
        cached = [block for block in request.blocks if block.content]
        for block in cached:
            self.expiry_s[block.content] = max(self.expiry_s.get(block.content, 0), expiry_s)
        if self.fleet.guaranteed and finished and expiry_s > now_s:
            self.guarantees.append((expiry_s, cached))
            self.let_go(request.blocks[len(cached) :])
        else:
            self.let_go(request.blocks)
        request.blocks, request.computed = [], 0
        self.expire(now_s)

    def expire(self, now_s):
        for guarantee in [each for each in self.guarantees if each[0] <= now_s]:
            self.guarantees.remove(guarantee)
            self.let_go(guarantee[1])
        for block in self.free:
            if block.content and self.expiry_s[block.content] <= now_s:
                self.forget(block, "expired")
        self.free.sort(key=lambda block: block.content is not None or block.stale)

    def start_step(self, now_s):
        fleet, budget, preempted = self.fleet, self.fleet.budget, False
        self.batch = []
        for request in self.running:
            tokens = min(request.tokens - request.computed, budget)
            while request in self.running and not self.grow(request, tokens):
                victim, preempted = self.running[-1], True
                self.release(victim, now_s, finished=False)
                victim.result["preemptions"] += 1
                self.waiting.insert(0, victim)
            if request in self.running:
                if request.prefilling:
                    self.publish(request, merge=False)
                self.batch.append(request)
                budget -= tokens
        while not preempted and self.waiting and budget and len(self.running) < fleet.max_sequences:
            request = self.waiting[0]
            hit = self.hit(request, request.tokens)
            if -(-request.tokens // fleet.size) - sum(block.users > 0 for block in hit) > len(self.free):
                break
            if "read_tokens" not in request.result:
                fleet.explain(request, len(hit))
            self.running.append(self.waiting.pop(0))
            for block in hit:
                self.use(block)
            request.blocks, request.computed, request.prefilling = hit, len(hit) * fleet.size, True
            tokens = min(request.tokens - request.computed, budget)
            assert self.grow(request, tokens)
            self.publish(request, merge=False)
            self.batch.append(request)
            budget -= tokens
        if self.batch:
            base_s, token_s, context_s = fleet.timing
            context = sum(request.computed for request in self.batch)
            self.step_end_s = now_s + base_s + token_s * (fleet.budget - budget) + context_s * context
        elif preempted:
            self.start_step(now_s)

    def end_step(self, now_s):
        self.step_end_s = None
        for request in self.batch:
            if request.computed == request.tokens:
                request.tokens += 1
                request.prefilling = False
                request.result.setdefault("first_token_s", now_s)
                if request.tokens - request.input_tokens >= request.record["output_tokens"]:
                    request.result["finish_s"] = now_s
                    self.release(request, now_s, finished=True)
                    self.fleet.finished(request, now_s)


class NaiveFleet:
    def __init__(self, workers, blocks, size, max_sequences, budget, timing, router, ttl_s, guaranteed):
        self.size, self.max_sequences, self.budget, self.timing = size, max_sequences, budget, timing
        self.router, self.ttl_s, self.guaranteed = router, inf if ttl_s is None else ttl_s, guaranteed
        self.workers = [Worker(self, blocks) for _ in range(workers)]
        self.sent, self.written, self.lost = set(), set(), {}
        self.turn = -1

    def run(self, records, closed_loop):
        """In a closed loop, each request of a session waits for the one before it."""
        requests, latest = [], {}
        self.due, self.followers = [], {}
        for index, record in enumerate(records):
            prompt = [(block["id"], block["tokens"]) for block in record["prompt"]]
            answer = record.get("output_id", ("private", index)), record["output_tokens"]
            tokens = sum(tokens for _, tokens in prompt)
            requests.append(Request(index, record, prefixes(record.get("tenant"), [*prompt, answer]), tokens, tokens))
            if closed_loop and (before := latest.get(record["session"])):
                think_s = record["time_s"] - before.record["time_s"] - before.record["response_s"]
                self.followers[before] = think_s, requests[-1]
            else:
                self.due.append((record["time_s"], requests[-1]))
            latest[record["session"]] = requests[-1]

        now_s = -1
        while any("finish_s" not in request.result for request in requests):
            times = [time_s for time_s, _ in self.due]
            for worker in self.workers:
                times += [worker.step_end_s or inf, *(time_s for time_s in worker.expiry_s.values() if time_s > now_s)]
                times += [time_s for time_s, _ in worker.guarantees]
            now_s = min(times)
            assert now_s < inf
            for worker in self.workers:
                worker.expire(now_s)
            for worker in self.workers:
                if worker.step_end_s == now_s:
                    worker.end_step(now_s)
            for arrival in [each for each in self.due if each[0] == now_s]:
                self.due.remove(arrival)
                self.send(arrival[1], now_s)
            for worker in self.workers:
                if worker.step_end_s is None:
                    worker.start_step(now_s)
        return [request.result for request in requests]

    def finished(self, request, now_s):
        if request in self.followers:
            think_s, follower = self.followers[request]
            self.due.append((now_s + think_s, follower))

    def send(self, request, now_s):
        prompt = request.prefixes[1 : request.input_tokens + 1]
        request.repeated = sum(prefix in self.sent for prefix in prompt)
        self.sent.update(prompt)
        index = self.route(request)
        request.result |= {"arrival_s": now_s, "worker": index}
        self.workers[index].waiting.append(request)

    def route(self, request):
        in_turn = [(self.turn + 1 + step) % len(self.workers) for step in range(len(self.workers))]
        weigh = {"round_robin": lambda _: 0, "least_loaded": lambda _: 1, "kv_aware": lambda each: each.input_tokens}
        loads = [sum(map(weigh[self.router], worker.waiting + worker.running)) for worker in self.workers]
        lightest = best = min(in_turn, key=loads.__getitem__)
        if self.router == "kv_aware":
            cached = [len(worker.hit(request, request.input_tokens)) * self.size for worker in self.workers]
            best = min([lightest, *range(len(loads))], key=lambda index: loads[index] - 4 * cached[index])
        if best == lightest:
            self.turn = best
        return best

    def explain(self, request, hit_blocks):
        causes = Counter()
        for token in range(hit_blocks * self.size, request.repeated):
            end = (token // self.size + 1) * self.size
            if end > request.repeated or end >= request.input_tokens:
                causes["unmarked"] += 1
            elif request.prefixes[end] not in self.written:
                causes["racing"] += 1
            elif any(request.prefixes[end] in worker.cache for worker in self.workers):
                causes["routed"] += 1
            else:
                causes[self.lost[request.prefixes[end]]] += 1
        request.result["read_tokens"] = hit_blocks * self.size
        for cause in "unmarked", "racing", "routed", "expired", "evicted":
            request.result[f"miss_{cause}_tokens"] = causes[cause]
