"""Turns a description of an application into traffic. Nothing here depends on the back end or its policies."""

import numpy as np

from sim.errors import InputError
from sim.workload.draws import Streams
from sim.workload.history import History
from sim.workload.layout import KINDS
from sim.workload.prompts import PromptBuilder
from sim.workload.settings import HISTORY, QUESTION, Part, WorkloadSettings
from sim.workload.traffic import NONE, Labels, Traffic
from sim.workload.tree import Floats, Ints
from sim.workload.turns import check_size, draw_turns


def generate(settings: WorkloadSettings, streams: Streams) -> Traffic:
    start_s = _poisson_starts(settings, streams)
    remembers = HISTORY in settings.prompt
    history = History.of(draw_turns(settings, len(start_s), streams), settings.compaction if remembers else None)
    turns = history.turns
    requests = np.arange(len(turns))
    said = 2 * requests

    prompts = PromptBuilder(len(turns))
    block_tokens, block_kinds, first_block = history.blocks()
    pool = prompts.add_blocks(block_tokens, block_kinds)
    tokens_before = np.concatenate([[0], np.cumsum(block_tokens)])[first_block]
    edited_tokens = np.zeros(len(turns), np.int64)
    follows_history = False
    for name in settings.prompt:
        if name in (HISTORY, QUESTION):
            first, stop = (history.first_message, said) if name == HISTORY else (said, said + 1)
            prompts.add_slice(pool + first_block[first], first_block[stop] - first_block[first])
            tokens = tokens_before[stop] - tokens_before[first]
            if name == HISTORY:
                edited_tokens = prompts.tokens + tokens
                follows_history = settings.prompt[settings.prompt.index(HISTORY) + 1] == QUESTION
                past_tokens = tokens
                if not follows_history:
                    prompts.append(first, tokens)
            elif follows_history:  # The question is the next stretch of the history, on the same strand.
                prompts.append(history.first_message, past_tokens + tokens)
            else:
                prompts.append(requests, tokens)
        else:
            _append_part(prompts, settings.parts[name], turns.session, streams.branch("parts").branch(name))
    input_tokens = prompts.tokens
    if not (follows_history and settings.prompt[-1] == QUESTION):
        prompts.append(requests, turns.answer_tokens)

    opening = turns.opens_session()
    after, delay_s = requests - 1, turns.wait_s.copy()
    after[opening], delay_s[opening] = NONE, start_s
    compacted = (after != NONE) & (history.first_message != history.first_message[after])
    return Traffic(
        tree=prompts.tree,
        strand=prompts.strand,
        input_tokens=input_tokens,
        output_tokens=turns.answer_tokens,
        after=after,
        delay_s=delay_s,
        session=Labels(turns.session, [str(session) for session in range(len(start_s))]),
        tenant=Labels.absent(len(turns)),
        model=Labels.absent(len(turns)),
        edited_part=Labels(np.where(compacted, 0, NONE), [HISTORY]),
        edited_tokens=edited_tokens * compacted,
        layout=prompts.layout(),
        origin=lambda request: f"Request {request} of workload {settings.name}",
        notes=[f"The traffic is generated from the sizes and waits of workload {settings.name}, not from your logs."],
    )


def _poisson_starts(settings: WorkloadSettings, streams: Streams) -> Floats:
    """One stream of unit gaps serves every rate and duration, so a sweep over either compares like with like."""
    expected = settings.rate * settings.duration_s
    check_size(expected)
    gaps = streams.generator("starts").standard_exponential(int(expected + 10 * expected**0.5) + 30)
    start_s = np.cumsum(gaps) / settings.rate
    if start_s[0] >= settings.duration_s:
        raise InputError("No session starts in that time. Raise workload.rate or workload.duration.")
    return start_s[start_s < settings.duration_s]


def _append_part(prompts: PromptBuilder, part: Part, sessions: Ints, streams: Streams) -> None:
    copy = {"everyone": 0 * sessions, "session": sessions, "request": np.arange(len(sessions))}[part.scope]
    tokens = part.tokens.draw(streams.generator("tokens"), int(copy.max()) + 1, least=0)
    first = prompts.add_blocks(tokens, np.full(len(tokens), KINDS.index(part.kind)))
    prompts.add_slice(first + copy, np.minimum(tokens[copy], 1))
    prompts.append(copy, tokens[copy])
