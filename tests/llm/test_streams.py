"""Streams of every shape, through the real `openai` client against a loopback server."""

import json
import random
from itertools import pairwise

import pytest

from sagaplan.llm.exchange import ModelError
from sagaplan.testing import Http
from tests.llm.wire import stream, tool

TOOLS = [tool("weather"), tool("weather_map"), tool("clock")]
ARGUMENTS = [{}, {"city": "Oslo"}, {"city": "} {\u2028北京"}, {"city": {"city": {}}, "days": [1, {"a": 2}]}]
OSLO, LIMA = '{"city":"Oslo"}', '{"city":"Lima"}'


def signature(text):
    return {"extra_content": {"google": {"thought_signature": text}}}


def chunks(deltas, finish="stop"):
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
    return [{"choices": [choice]} for choice in choices]


def piece(arguments, name=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


def calls_of(reply):
    calls = reply.message.get("tool_calls", [])
    assert len({call["id"] for call in calls}) == len(calls)
    return [(call["function"]["name"], call["function"]["arguments"]) for call in calls]


def split(rng, text):
    cuts = sorted(rng.choices(range(len(text) + 1), k=rng.randrange(5)))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def interleave(rng, queues):
    queues, merged = [list(queue) for queue in queues], []
    while queues := [queue for queue in queues if queue]:
        merged.append(rng.choice(queues).pop(0))
    return merged


def deltas_of_calls(rng, calls):
    """Send the calls in the manner of one server, whose habits are drawn at random."""
    index, ids = rng.choice(["own", "zero", "none"]), rng.choice(["first", "every", "shared", "none"])
    name_on_each, cumulative = rng.random() < 0.3, rng.random() < 0.2
    queues = []
    for number, (name, arguments, signed) in enumerate(calls):
        place = {"own": {"index": number}, "zero": {"index": 0}, "none": {}}[index]
        first = place | {"id": {"shared": "call", "none": None}.get(ids, f"id{number}")}
        later = first if ids in ("every", "shared") else place
        parts = split(rng, arguments)
        if cumulative:
            parts = [sent for end in range(len(parts)) if parts[end] and (sent := "".join(parts[: end + 1]))]
        queue = [piece(parts[0], name, **first)]
        queue += [piece(part, name if name_on_each and part else None, **later) for part in parts[1:]]
        if signed and rng.random() < 0.5:
            queue.append({"tool_calls": [later | signature(signed)]})
        elif signed:
            queue[0]["tool_calls"][0] |= signature(signed)
        queues.append(queue)
    if index == "own" or (ids == "every" and rng.random() < 0.5):
        # Calls that can be told apart may overlap, though each begins after the one before it.
        return [queue[0] for queue in queues] + interleave(rng, [queue[1:] for queue in queues])
    return [delta for queue in queues for delta in queue]


async def test_a_known_reply_comes_back_whole_however_it_is_split(model, ask):
    for seed in range(400):
        rng = random.Random(seed)
        text, thought = "It is\u2028dry: 好 data: [DONE]\n\nreally.", "Let me look."
        calls = [
            (rng.choice(TOOLS)["function"]["name"], json.dumps(arguments), rng.choice([None, f"sig{number}"]))
            for number, arguments in enumerate(rng.sample(ARGUMENTS, rng.randrange(5)))
        ]
        words = [
            {
                "content": rng.choice(
                    [part, [{"type": "text", "text": part}, {"type": "thinking", "text": "?"}]]
                )
            }
            for part in split(rng, text)
        ]
        thoughts = [{"reasoning_content": part, "content": None} for part in split(rng, thought)]
        deltas = interleave(rng, [words, thoughts, deltas_of_calls(rng, calls), [{}, {"tool_calls": None}]])
        events = chunks(deltas, rng.choice(["stop", "tool_calls", None]))
        model.add(stream({"choices": []}, *events, newline=rng.choice(["\n", "\r\n"])))

        reply = await ask(tools=TOOLS, model_stream=True)

        signed = [call.get("extra_content") for call in reply.message.get("tool_calls", [])]
        assert (reply.text, reply.message["reasoning_content"]) == (text, thought), seed
        assert calls_of(reply) == [call[:2] for call in calls], seed
        assert signed == [one and signature(one)["extra_content"] for *_, one in calls], seed


@pytest.mark.parametrize(
    ("deltas", "wanted"),
    [
        ([piece(OSLO, "weather"), piece(OSLO, "weather")], [OSLO, OSLO]),
        ([piece(OSLO, "weather", id="a"), piece(OSLO, "weather", id="a")], [OSLO]),
        ([piece(OSLO, "weather", id="a"), piece("", "weather", id="a")], [OSLO]),
        ([piece("", "wea", id="a"), piece("", "ther"), piece(OSLO)], [OSLO]),
        ([piece("{}", "weather", id="a"), piece(OSLO)], [OSLO]),
        ([piece(OSLO, "weather", id="a"), piece("{}")], [OSLO]),
        ([piece(OSLO[:4], "weather", id="a", index=0), piece(OSLO[4:], id="b", index=0)], [OSLO]),
        ([piece(OSLO[:4], "weather", id="a", index=0), piece(OSLO[4:], index=1)], [OSLO]),
        ([piece(OSLO, index=0), piece("", "weather", id="a", index=0)], [OSLO]),
        ([piece(OSLO, "weather"), piece(LIMA)], [OSLO, LIMA]),
        ([piece("", "weather", id="a"), piece("", "weather", id="b")], ["{}", "{}"]),
        ([piece({"city": "Oslo"}, "weather")], ['{"city": "Oslo"}']),
    ],
    ids=[
        *("twins", "said-again", "name-again", "name-split", "placeholder", "trailing-empty", "id-per-delta"),
        *("index-per-delta", "name-last", "name-once", "no-arguments", "object"),
    ],
)
async def test_odd_deltas(model, ask, deltas, wanted):
    model.add(stream(*chunks(deltas)))
    assert calls_of(await ask(tools=TOOLS, model_stream=True)) == [("weather", one) for one in wanted]


async def test_a_character_split_between_deltas_is_joined(model, ask):
    events = chunks([{"content": "\ud83d"}, {"content": "\ude00"}])
    model.add(Http(200, ": ping\n\n" + "".join(f"data:{json.dumps(event)}\n\n" for event in events)))
    assert (await ask(model_stream=True)).text == "😀"


async def test_a_later_stop_does_not_hide_a_truncation(model, ask):
    model.add(stream(*chunks([{"content": "It is"}], "length"), *chunks([])))
    with pytest.raises(ModelError, match="truncated"):
        await ask(model_stream=True)


async def test_half_a_reply_that_ends_in_an_error_is_asked_for_again(model, ask):
    model.add(stream(*chunks([{"content": "It is"}], "error")), "Dry.")
    assert (await ask(model_stream=True)).text == "Dry."
