"""Logged request bodies, as native prompts. Of their text, only hashes and lengths are kept."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from hashlib import blake2b
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from sim.catalogue import Catalogue
from sim.errors import InputError
from sim.schema import MAX_SECONDS, MAX_TOKENS, convert, seconds
from sim.traces import native
from sim.traces.lines import Lines
from sim.traces.settings import TraceSettings
from sim.workload.changes import Level, RequestSetting
from sim.workload.layout import Kind
from sim.workload.traffic import Traffic
from sim.workload.tree import Floats

Json = dict[str, Any]

EXAMPLE = '{"time": "2027-01-02T09:00:00Z", "request": {"model": "claude-sonnet-5", "messages": [...]}, "usage": {...}}'

# Where logs keep things. Names are compared in lower case and without underscores.
REQUEST_KEYS = "request", "requestbody", "proxyserverrequest", "body", "params", "input", "inputbodyjson"
RESPONSE_KEYS = "response", "responsebody", "body", "output", "outputbodyjson"
FIELD_KEYS = {
    "time": ("times", "starttime", "requesttime", "time", "timestamp", "@timestamp", "ts", "createdat", "date"),
    "model": ("model", "modelid", "modelversion"),
    "session": ("session", "sessionid", "conversationid", "threadid"),
    "tenant": ("tenant",),
    "status": ("status", "statuscode"),
    "usage": ("usage", "usagemetadata"),
}
EARLIEST_UNIX_S = 1e9

ROLES: dict[str, Kind] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool_result",
    "function": "tool_result",
}
MARKER_KEYS = "cache_control", "prompt_cache_breakpoint"
SETTINGS: dict[str, tuple[RequestSetting, tuple[object, ...]]] = {
    "speed": ("feature", ("standard",)),
    "parallel_tool_calls": ("feature", (True,)),
    "response_format": ("feature", ({"type": "text"},)),
    "text.format": ("feature", ({"type": "text"},)),
    "output_config.format": ("feature", ()),
    "verbosity": ("feature", ("medium",)),
    "text.verbosity": ("feature", ("medium",)),
    "tool_choice": ("tool_choice", ("auto", {"type": "auto"})),
    "toolConfig.toolChoice": ("tool_choice", ({"auto": {}},)),
    "thinking": ("effort", ({"type": "disabled"},)),
    "additionalModelRequestFields.thinking": ("effort", ({"type": "disabled"},)),
    "output_config.effort": ("effort", ("high",)),
    "reasoning_effort": ("effort", ()),
    "reasoning.effort": ("effort", ()),
}
"""Fields that can spoil a cache: which of a provider's `invalidates` each is, and the values that equal its absence."""
STORED_PROMPT_KEYS = "previous_response_id", "conversation", "cachedContent"
SERVER_TOOL = re.compile(r"(web|file|tool|google|x)_?search|web_fetch|code_?(execution|interpreter)|mcp", re.I)
STRIPS_THINKING = re.compile(r"claude-(3|haiku-4|sonnet-4(?![-.][6-9]\b)|opus-4(?![-.][5-9]\b))")

CHARACTERS_PER_TOKEN = 4
MEDIA_CHARACTERS = 1500 * CHARACTERS_PER_TOKEN
"""An image counts as this much text, and a file as no more: an encoded length says little about tokens."""

NOTES = {
    "failed": "requests that failed are left out.",
    "repeated": "lines repeat the time and the response's id of an earlier one, and are left out.",
    "no_usage": f"requests have no usage: they count {CHARACTERS_PER_TOKEN} characters a token, and no output.",
    "server_tools": "requests offer server tools. Their logged usage may sum several passes, but is replayed as one.",
    "explicit": "requests ask for OpenAI's explicit mode, which is replayed only with caching.mode=explicit.",
    "in_memory": "requests ask for in_memory retention, which is replayed only with provider.retention=in_memory.",
    "oversized": "prompts exceed their logged total, since each new block needs a token.",
}


class Log(NamedTuple):
    traffic: Traffic
    read_tokens: Floats
    """As logged; NaN for a request without usage. So is `write_tokens`."""
    write_tokens: Floats
    start: datetime | None
    """The calendar time of time 0, if the log tells it."""


def recognises(first_record: Json) -> bool:
    return any(map(_is_body, _nested(first_record, REQUEST_KEYS)))


def read(lines: Lines, settings: TraceSettings) -> Traffic:
    return read_log(lines, settings).traffic


def read_log(lines: Lines, settings: TraceSettings) -> Log:
    prompts, requests, kept, counts = Prompts(), [], [], Counter[str]()
    seen: set[tuple[float, object]] = set()
    for index, line in enumerate(lines.decode(Json, EXAMPLE)):
        try:
            request = _request(line, settings, prompts, counts)
        except (ValueError, msgspec.ValidationError) as error:
            raise InputError(f"{lines.origin(index)}: {str(error).replace('`$.', '`')}.") from None
        except (AttributeError, TypeError, RecursionError):  # Their own messages could quote the prompt.
            raise InputError(f"{lines.origin(index)}: the body is not one that the API would accept.") from None
        if request is None:
            counts["failed"] += 1
        elif (call := (request.record.time_s, request.response_id or index)) in seen:
            counts["repeated"] += 1
        else:
            seen.add(call)
            requests.append(request)
            kept.append(index)
    if not requests:
        raise InputError(f"{', '.join(settings.paths)}: holds no request that was answered.")
    times_s = [request.record.time_s for request in requests]
    if (dated := max(times_s) >= EARLIEST_UNIX_S) and min(times_s) < EARLIEST_UNIX_S:
        origin = lines.origin(kept[times_s.index(min(times_s))])
        raise InputError(f"{origin}: the time is not a calendar time, as it is on other lines. Use one clock.")
    start_s = min(times_s) * dated
    records = _sized(requests, start_s, counts)
    traffic = native.build(records, lambda request: lines.origin(kept[request]), settings)
    traffic.notes.append(
        "Block sizes are estimated from length and scaled to the logged totals. A block matches whole or not at all, "
        "so a cache that can stop inside a message may read more."
    )
    traffic.notes.extend(f"{counts[name]:,} {note}" for name, note in NOTES.items() if counts[name])
    logged = np.array([(each.usage.read, each.usage.write) if each.usage else (np.nan, np.nan) for each in requests])
    read_tokens, write_tokens = logged.astype(np.float64).T
    return Log(traffic, read_tokens, write_tokens, datetime.fromtimestamp(start_s, UTC) if dated else None)


# What a line holds.


class Usage(NamedTuple):
    input: int
    """With what was read and written."""
    read: int
    write: int
    output: int


class Part(NamedTuple):
    """A block without its text."""

    digest: str
    kind: Kind
    characters: int = 1
    media: frozenset[str] = frozenset()
    settings: str = ""
    """The names of the request's settings that are hashed into it."""


@dataclass
class Request:
    record: native.Record
    """Still without its prompt."""
    parts: list[Part]
    ttls_s: dict[int, float]
    """By the position of the marked part."""
    usage: Usage | None
    response_id: str

    @property
    def tokens(self) -> int:
        if self.usage:
            return self.usage.input
        return -(-sum(part.characters for part in self.parts) // CHARACTERS_PER_TOKEN)


def _request(line: Json, settings: TraceSettings, prompts: "Prompts", counts: Counter[str]) -> Request | None:
    """None if it failed. Raises ValueError, which never quotes the prompt."""
    asked, answered = list(_nested(line, REQUEST_KEYS)), list(_nested(line, RESPONSE_KEYS))
    body = next(filter(_is_body, reversed(asked)), None)
    places = [_plain_keys(each) for each in (*asked, *answered)]
    places += [_plain_keys(each["metadata"]) for each in places if isinstance(each.get("metadata"), dict)]

    def field(name: str) -> Any:
        keys = [_plain(settings.columns[name])] if name in settings.columns else FIELD_KEYS[name]
        return next((place[key] for place in places for key in keys if place.get(key) not in (None, "")), None)

    usage = read_usage(field("usage") or {})
    if not usage and (re.match(r"[45]\d\d|fail|error", str(field("status"))) or any(_at(a, "error") for a in answered)):
        return None
    if body is None:
        raise ValueError(f"holds no request body. A line looks like {EXAMPLE}")
    if stored := next(filter(body.get, STORED_PROMPT_KEYS), None):
        raise ValueError(f"{stored} leaves part of the prompt on the server. Log whole prompts, or the usage alone")
    counts["no_usage"] += not usage
    counts["server_tools"] += offers_server_tools(body)
    counts["explicit"] += _at(body, "prompt_cache_options.mode") == "explicit"
    counts["in_memory"] += body.get("prompt_cache_retention") in ("in_memory", "in-memory")
    top = places[0]
    duration_ms = top.get("durationms") or top.get("latencyms")
    values = {
        "time_s": _time_s(field("time"), settings.timezone, relative="times" in top),
        "prompt": [{"id": 0, "tokens": 0}],
        "output_tokens": usage.output if usage else 0,
        **{name: field(name) for name in ("model", "session", "tenant")},
        "cache_key": body.get("prompt_cache_key") or body.get("user_id"),
        "ttft_s": top.get("ttfts"),
        "response_s": top.get("responses", duration_ms and convert(duration_ms, float) / 1000),
    }
    record = convert(values, native.Record)
    return Request(record, *prompts.parse(body, record.model or ""), usage, str(answered[-1].get("id") or ""))


def _nested(value: Any, keys: tuple[str, ...]) -> Iterator[Json]:
    """An object, and those under any of `keys` at any depth. Some logs store them as strings."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(msgspec.DecodeError):
            value = msgspec.json.decode(value)
    if isinstance(value, dict):
        yield value
        for key, inner in value.items():
            if _plain(key) in keys:
                yield from _nested(inner, keys)


def _plain(key: str) -> str:
    return key.lower().replace("_", "")


def _plain_keys(values: Json) -> Json:
    return {_plain(key): value for key, value in values.items()}


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _messages(body: Json) -> Any:
    return body.get("messages") or body.get("contents") or body.get("input")


def _is_body(value: Json) -> bool:
    messages = _messages(value)
    if isinstance(messages, str):  # In a usage log, `input` can be a count.
        return not messages.isdigit() and "model" in value and "input" in value
    return isinstance(messages, list) and bool(messages)


def _time_s(value: Any, timezone: str | None, relative: bool) -> float:
    """Unix time, or seconds from any start if it may be `relative`."""
    try:
        number = convert(value, float)
    except msgspec.ValidationError:
        try:
            moment = datetime.fromisoformat(re.sub(" ?UTC$", "Z", value.upper()) if ":" in value else "")
        except (ValueError, TypeError, AttributeError):
            raise ValueError(
                "needs a time such as 2027-01-02T09:00:00Z, or a Unix time. Add one, or set trace.columns.time=NAME"
            ) from None
        return moment.replace(tzinfo=moment.tzinfo or _zone(timezone)).timestamp()
    if relative:
        return number
    for per_second in 1, 1e3, 1e6, 1e9:
        if EARLIEST_UNIX_S <= number / per_second < MAX_SECONDS:
            return number / per_second
    raise ValueError("the time is a number, but no Unix time. For seconds from the log's start, name it time_s")


def _zone(name: str | None) -> ZoneInfo:
    try:
        return ZoneInfo(name or "UTC")
    except (KeyError, ValueError, OSError):
        raise InputError(f"Setting trace.timezone: '{name}' is not a zone such as Europe/Paris.") from None


def read_usage(usage: Json) -> Usage | None:
    """Any provider's usage object; None if it counts no input."""
    fields = _plain_keys(usage)
    details = fields.get("inputtokensdetails") or fields.get("prompttokensdetails") or {}
    fields |= _plain_keys(details) if isinstance(details, dict) else {}

    def count(*keys: str) -> int:
        with suppress(msgspec.ValidationError):
            if 0 <= (tokens := convert(next((fields[key] for key in keys if fields.get(key)), 0), int)) <= MAX_TOKENS:
                return tokens
        raise ValueError(f"the usage's counters must be whole numbers from 0 to {MAX_TOKENS:,}")

    read = count("cachereadinputtokens", "cachedtokens", "promptcachehittokens", "cachedcontenttokencount")
    write = count("cachecreationinputtokens", "cachewriteinputtokens", "cachewritetokens")
    total = count("prompttokens", "prompttokencount") or count("inputtokens") + (0 if details else read + write)
    output = count("outputtokens", "completiontokens", "candidatestokencount") + count("thoughtstokencount")
    if "prompttokens" in fields:  # xAI counts reasoning only in the total.
        output = max(output, count("totaltokens") - total)
    return Usage(total, read, write, output) if total else None


# From a body to its parts.


class Prompts:
    """Cuts bodies into parts. Equal parts are one object, since each turn repeats all before it."""

    def __init__(self) -> None:
        self._parts: dict[str, Part] = {}

    def parse(self, body: Json, model: str) -> tuple[list[Part], dict[int, float]]:
        parts: list[Part] = []
        ttls_s: dict[int, float] = {}
        default_ttl = _at(body, "prompt_cache_options.ttl")
        blocks = list(_blocks(body))
        if STRIPS_THINKING.search(model):
            turn = max((index for index, (kind, _) in enumerate(blocks) if kind == "user"), default=0)
            blocks[:turn] = [(kind, block) for kind, block in blocks[:turn] if not _is_thinking(block)]
        last_markable = 0
        for kind, block in blocks:
            markers = [(key, each.pop(key, None)) for each in (block, *_inner(block)) for key in MARKER_KEYS]
            if "cachePoint" in block:  # Bedrock's marker is a block of its own.
                markers = [("cache_control", block["cachePoint"])]
            elif block.get("text") != "":
                parts.append(self._part(kind, block))
                last_markable = last_markable if _is_thinking(block) else len(parts) - 1
            for key, marker in markers:
                if marker is not None and parts:
                    ttl = _at(marker, "ttl") or ("5m" if key == "cache_control" else default_ttl or "30m")
                    ttls_s[len(parts) - 1] = seconds(ttl)
        if not parts:
            raise ValueError("the prompt is empty")
        if body.get("cache_control"):
            ttls_s.setdefault(last_markable, seconds(body["cache_control"].get("ttl") or "5m"))
        if default_ttl not in (None, "30m") and _at(body, "prompt_cache_options.mode") != "explicit":
            ttls_s.setdefault(last_markable, seconds(default_ttl))  # The implicit breakpoint, kept for longer.
        self._fold_settings(parts, body, model)
        return parts, ttls_s

    def _part(self, kind: Kind, block: Json) -> Part:
        # The API parses a block's own fields, but the model sees the order of those in a schema or in arguments.
        digest = _digest(kind, sorted(item for item in block.items() if item[1] is not None))
        if digest not in self._parts:
            media: set[str] = set()
            self._parts[digest] = Part(digest, kind, max(_characters(block, media), 1), frozenset(media))
        return self._parts[digest]

    def _fold_settings(self, parts: list[Part], body: Json, model: str) -> None:
        """Hash each setting into the first part that it spoils. So too the model, whose tokenizer sets the sizes."""
        given: list[tuple[RequestSetting, str, object]] = [
            (setting, path, value)
            for path, (setting, defaults) in SETTINGS.items()
            if (value := _at(body, path)) is not None and value not in defaults
        ]
        given += [("feature", "web_tools", tool) for tool in _tools(body) if _is_web_tool(tool)]
        if any("citations" in part.media for part in parts):
            given.append(("feature", "citations", True))
        if any("image" in part.media for part in parts):
            given.append(("image", "image", True))
        spoils: dict[Level | None, tuple[Kind, ...]] = {
            "tools": (),
            "system": ("tools",),
            "messages": ("tools", "system"),
        }
        parts[0] = parts[0]._replace(digest=_digest(parts[0].digest, model))
        for setting, name, value in given:
            if (spared := spoils.get(_invalidates(model).get(setting))) is not None:
                for index, part in enumerate(parts):
                    if part.kind not in spared:
                        digest = _digest(part.digest, name, msgspec.json.encode(value, order="sorted"))
                        parts[index] = part._replace(digest=digest, settings=f"{part.settings}+{name}")
                        break


@cache
def _invalidates(model: str) -> dict[RequestSetting, Level]:
    catalogue = Catalogue(None)
    provider = catalogue.provider_of(model) or ("anthropic" if "claude" in model else "openai")
    levels: dict[RequestSetting, Level] = catalogue.values("provider", provider)["invalidates"]
    return levels


def _digest(*values: object) -> str:
    return blake2b(msgspec.json.encode(values), digest_size=6).hexdigest()


def _blocks(body: Json) -> Iterator[tuple[Kind, Json]]:
    """In the order in which the model sees them."""
    for tool in _tools(body):
        if _is_web_tool(tool):
            yield "tools", {"cachePoint": tool.pop("cache_control", None)}
        elif not tool.get("defer_loading"):
            yield "tools", tool
    for system in body.get("system"), body.get("instructions"), _at(body, "systemInstruction.parts"):
        yield from (("system", block) for block in _listed(system))
    given = _messages(body)
    messages: list[Json] = [{"content": given}] if isinstance(given, str) else given
    for message in messages:
        if message.get("type", "message") != "message":  # An item of the Responses API.
            yield _kind(message, "assistant"), message
            continue
        if (role := ROLES.get(message.get("role") or "user")) is None:
            raise ValueError(f"a message's role must be one of {', '.join(ROLES)}")
        if role == "tool_result":
            yield role, message
            continue
        yield from ((role, block) for block in _listed(message.get("reasoning_content")))
        yield from ((_kind(block, role), block) for block in _listed(message.get("content") or message.get("parts")))
        yield from (("tool_use", call) for call in message.get("tool_calls") or ())
        if message.get("cache_control"):  # Gateways take it on a message, for its last block.
            yield role, {"cachePoint": message["cache_control"]}


def _tools(body: Json) -> list[Json]:
    return body.get("tools") or _at(body, "toolConfig.tools") or body.get("functions") or []


def offers_server_tools(body: Json) -> bool:
    return any(SERVER_TOOL.match(name) for tool in _tools(body) for name in _types(tool))


def _is_web_tool(tool: Json) -> bool:
    """Anthropic puts these into the system prompt."""
    return bool(re.fullmatch(r"web_(search|fetch)_\d{8}", tool.get("type") or ""))


def _listed(content: Any) -> list[Json]:
    """A string is short for one block of text, and each API has its own names for that type."""
    blocks = [{"text": content}] if isinstance(content, str) else content or []
    return [{key: value for key, value in each.items() if key != "type" or "text" not in each} for each in blocks]


def _inner(block: Json) -> list[Json]:
    """The blocks within a tool's result, which may carry its marker."""
    for key in "content", "output":
        if isinstance(block.get(key), str | list):
            block[key] = inner = _listed(block[key])
            return inner
    return []


def _types(block: Json) -> list[str]:
    """Bedrock and Gemini have no type, but a key that says it."""
    return [block["type"]] if isinstance(block.get("type"), str) else [key for key in block if block[key] is not None]


def _kind(block: Json, role: Kind) -> Kind:
    for name in map(_plain, _types(block)):
        if name.endswith(("toolresult", "calloutput", "functionresponse")):
            return "tool_result"
        if name.endswith(("tooluse", "call")):
            return "tool_use"
    return role


def _is_thinking(block: Json) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking") or "reasoningContent" in block


def _characters(value: Any, media: set[str]) -> int:
    """The length of the text in a value. Adds to `media` what else it finds."""
    if isinstance(value, list):
        return sum(_characters(each, media) for each in value)
    if not isinstance(value, dict):
        return len(str(value))
    if _at(value, "citations.enabled"):
        media.add("citations")
    if value.get("type") in ("image", "image_url", "input_image") or _at(value, "image.source"):
        media.add("image")
        return MEDIA_CHARACTERS
    characters = sum(len(key) + _characters(inner, media) for key, inner in value.items())
    encoded = value.get("type") == "base64" or value.keys() & {"bytes", "file_data", "inlineData"}
    return min(characters, MEDIA_CHARACTERS) if encoded else characters


# From parts to blocks with sizes.


@dataclass(slots=True)
class Node:
    """A prefix, which ends with this block."""

    id: str
    kind: Kind
    tokens: int
    children: dict[str, "Node"]


def _sized(requests: list[Request], start_s: float, counts: Counter[str]) -> Iterator[native.Record]:
    """Each prompt's total, less the prefix that has sizes already, is shared among its other blocks by their length.

    The smallest prompts go first: they say most about a shared prefix, and leave room for it in every other prompt.
    """
    root, ids = Node("", "user", 0, {}), dict[str, str]()
    for request in sorted(requests, key=lambda each: (not each.usage, each.tokens, [p.digest for p in each.parts])):
        path = _path(root, request.parts)
        node, new = path[-1] if path else root, request.parts[len(path) :]
        lengths = [0, *accumulate(part.characters for part in new)]
        tokens = (
            request.tokens - sum(each.tokens for each in path) if request.usage else lengths[-1] // CHARACTERS_PER_TOKEN
        )
        spare = max(tokens - len(new), 0)
        counts["oversized"] += bool(request.usage) and tokens < len(new)
        places = Counter(each.kind for each in path)
        for part, (before, through) in zip(new, pairwise(lengths), strict=True):
            places[part.kind] += 1
            # A block that moves keeps its id, so that the edit can be told from new content.
            name = ids.setdefault(part.digest, f"{part.kind}-{places[part.kind]}{part.settings}:{part.digest}")
            share = spare * through // lengths[-1] - spare * before // lengths[-1]
            node = node.children.setdefault(part.digest, Node(name, part.kind, 1 + share, {}))
    for request in requests:
        path = _path(root, request.parts)
        prompt = [native.Block(node.id, node.tokens, node.kind, request.ttls_s.get(at)) for at, node in enumerate(path)]
        answer = _answer(path[-1])
        if request.usage and (unseen := request.tokens - sum(node.tokens for node in path)) > 0:
            # The same blocks were logged with fewer tokens elsewhere. No provider puts a breakpoint behind this kind.
            prompt.append(native.Block(f"unseen:{unseen}", unseen, "assistant"))
        time_s = round(request.record.time_s - start_s, 6)
        yield msgspec.structs.replace(request.record, time_s=time_s, prompt=prompt, output_id=answer)


def _path(node: Node, parts: list[Part]) -> list[Node]:
    """The nodes of the leading parts that have one."""
    path = []
    for part in parts:
        if part.digest not in node.children:
            break
        path.append(node := node.children[part.digest])
    return path


def _answer(node: Node) -> list[str | int]:
    """What longer prompts have the model say next is taken to be its answer, if they agree."""
    ids: list[str | int] = []
    while len(said := [each for each in node.children.values() if each.kind in ("assistant", "tool_use")]) == 1:
        ids.append((node := said[0]).id)
    return ids
