"""What a line of a log holds: a body, and beside it the fields of any usage log."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from sim.schema import convert
from sim.traces.bodies.dialects import CHARACTERS_PER_TOKEN, Json, at, is_body, offers_server_tools
from sim.traces.bodies.parts import Parser, Prompt
from sim.traces.logs.counters import INPUTS, READS, WRITES
from sim.traces.logs.fields import Fields, Found
from sim.traces.logs.usage import bare_model
from sim.traces.tables import squash, tokens

EXAMPLE = '{"time": "2027-01-02T09:00:00Z", "request": {"model": "claude-sonnet-5", "messages": [...]}, "usage": {...}}'

REQUEST_KEYS = "request", "requestbody", "proxyserverrequest", "body", "params", "input", "inputbodyjson"
RESPONSE_KEYS = "response", "responsebody", "body", "output", "outputbodyjson"
STORED_PROMPT_KEYS = "previous_response_id", "conversation", "cachedContent"

NO_USAGE = f"Requests without usage, counted at {CHARACTERS_PER_TOKEN} characters a token and with no output"
SERVER_TOOLS = "Requests with server tools, whose usage may sum several passes but is replayed as one"
EXPLICIT = "Requests for OpenAI's explicit mode, which is replayed only with caching.mode=explicit"
IN_MEMORY = "Requests for in_memory retention, which is replayed only with provider.retention=in_memory"


class Body(NamedTuple):
    prompt: Prompt
    cache_key: str | None
    has_usage: bool


def recognises(record: Json) -> bool:
    """LiteLLM's spend logs may hold prompts, but shortened or without their tools, so only their counters are used."""
    keys = set(map(squash, record))
    spend_log = "calltype" in keys and not keys.isdisjoint(("spend", "responsecost"))
    return not spend_log and any(map(is_body, _nested(record, REQUEST_KEYS)))


def read_line(line: Json, fields: Fields, parser: Parser, tally: Counter[str]) -> tuple[Found, Body] | None:
    """None if the request failed. Raises ValueError, which never quotes the prompt."""
    asked, answered = list(_nested(line, REQUEST_KEYS)), list(_nested(line, RESPONSE_KEYS))
    found: Found = {}
    for place in *asked, *answered:
        found = fields.find(place) | found
    has_usage = any(tokens(found[name], "input") for name in (*INPUTS, *READS, *WRITES) if name in found)
    status = str(found.get("status") or line.get("status_code"))
    if not has_usage and (re.match(r"[45]\d\d|fail|error", status) or any(each.get("error") for each in answered)):
        return None
    if (body := next(filter(is_body, reversed(asked)), None)) is None:
        raise ValueError(f"holds no request body. A line looks like {EXAMPLE}")
    if stored := next(filter(body.get, STORED_PROMPT_KEYS), None):
        raise ValueError(f"{stored} leaves part of the prompt on the server. Log whole prompts, or the usage alone")
    tally[NO_USAGE] += not has_usage
    tally[SERVER_TOOLS] += offers_server_tools(body)
    tally[EXPLICIT] += at(body, "prompt_cache_options.mode") == "explicit"
    tally[IN_MEMORY] += body.get("prompt_cache_retention") in ("in_memory", "in-memory")

    found["model"] = bare_model(str(found.get("model", "")))
    if duration_ms := line.get("duration_ms") or line.get("latency_ms"):
        found.setdefault("response_s", convert(duration_ms, float) / 1000)
    if not has_usage:  # Enough to be kept as a request. Its size comes from its text.
        found |= {"input": 1, "read": 0, "output": 0}
    key = body.get("prompt_cache_key") or body.get("user_id")
    return found, Body(parser.parse(body, found["model"]), str(key) if key else None, has_usage)


def _nested(value: Any, keys: tuple[str, ...]) -> Iterator[Json]:
    """An object, and those under any of `keys` at any depth. Some logs store them as strings."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(msgspec.DecodeError):
            value = msgspec.json.decode(value)
    if isinstance(value, dict):
        yield value
        for key, inner in value.items():
            if squash(key) in keys:
                yield from _nested(inner, keys)
