"""The `workload` settings: an application, described by its sessions and the parts of its prompt."""

from typing import Literal

from msgspec import field

from sim.errors import unknown
from sim.schema import Count, Duration, Positive, Section
from sim.workload.draws import Size, Wait

HISTORY, QUESTION = "history", "question"


class Part(Section, frozen=True):
    tokens: Size
    kind: Literal["tools", "system", "user"] = "user"
    scope: Literal["everyone", "session", "request"] = "everyone"
    """Who shares one copy of it."""


class ToolLoop(Section, frozen=True):
    rounds: Size
    """How often the model calls tools before it answers a question."""
    parallel_calls: Size
    result: Size
    """Tokens of all the results of one round."""
    wait: Wait


class Compaction(Section, frozen=True):
    """Once the history is longer than `at_tokens`, it is summarised or pruned down to `keep_tokens`."""

    at_tokens: Count
    keep_tokens: Count
    method: Literal["summarise", "prune"] = "summarise"

    def __post_init__(self) -> None:
        if self.keep_tokens >= self.at_tokens:
            raise ValueError("keep_tokens must be below at_tokens")


class WorkloadSettings(Section, frozen=True):
    name: str
    rate: Positive
    turns: Size
    think: Wait
    question: Size
    answer: Size
    prompt: tuple[str, ...]
    parts: dict[str, Part]
    duration_s: Duration = field(name="duration")
    tool_loop: ToolLoop | None = None
    compaction: Compaction | None = None

    def __post_init__(self) -> None:
        names = [*self.parts, HISTORY, QUESTION]
        for name in self.prompt:
            if name not in names:
                raise ValueError(unknown("part in workload.prompt:", name, names).rstrip("."))
        if len(set(names)) < len(names):
            raise ValueError(f"'{HISTORY}' and '{QUESTION}' are built in; give your part another name")
        if len(set(self.prompt)) < len(self.prompt) or QUESTION not in self.prompt:
            raise ValueError(f"workload.prompt must list '{QUESTION}', and no part twice")
        if HISTORY in self.prompt[self.prompt.index(QUESTION) :]:
            raise ValueError(f"workload.prompt must list '{HISTORY}' before '{QUESTION}'")
