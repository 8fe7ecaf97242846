"""The real OpenAI client against the chat route. The planner's model is scripted."""

import openai
import pytest

from tests.api.desk import ECHO, MAIL


def client_for(desk, who):
    client = openai.AsyncOpenAI(base_url=f"{desk.url}/v1", api_key=desk.secrets.get(who, "wrong"))
    desk.stack.push_async_callback(client.close)
    return client


def says(text):
    return {"steps": [ECHO | {"args": {"text": text}}], "result": "${echo}"}


def user(content):
    return {"role": "user", "content": content}


async def test_a_conversation_runs_goals_and_follows_only_its_own_runs(desk, model):
    client = client_for(desk, "requester")
    model.add(says("Pool is 42 ![x](http://page.test/x) <img src=x>"), says("Stopped"), says("Nothing"))
    [listed] = (await client.models.list()).data
    talk = [
        {"role": "system", "content": "Be brief."},
        user([{"type": "text", "text": "How big is the pool?"}]),
    ]

    once = {"model": listed.id, "messages": talk, "extra_headers": {"Idempotency-Key": "1"}, "temperature": 0}
    first = await client.chat.completions.create(**once)
    assert (await client.chat.completions.create(**once)).choices == first.choices
    reply = first.choices[0].message.content
    assert reply.startswith("Pool is 42 ![x]\\(http://page.test/x) &lt;img")
    assert first.usage.prompt_tokens == model.usage["input_tokens"]

    talk += [{"role": "assistant", "content": reply}, user("Now stop it")]
    stream = await client.chat.completions.create(
        model=listed.id, messages=talk, stream=True, stream_options={"include_usage": True}
    )
    *chunks, last = [chunk async for chunk in stream]
    assert "- `echo`: done\n\nStopped\n" in "".join(chunk.choices[0].delta.content for chunk in chunks)
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert last.usage.total_tokens > 0
    assert (await desk.run(last.id).status()).follows == first.id
    assert "Pool is 42" in model.prompt()

    await client_for(desk, "outsider").chat.completions.create(model=listed.id, messages=talk)
    assert "Pool is 42" not in model.prompt()
    with pytest.raises(openai.AuthenticationError, match="unknown or revoked"):
        await client_for(desk, "nobody").chat.completions.create(model=listed.id, messages=talk)


async def test_an_approval_is_a_link_and_is_never_taken_from_the_chat(desk, model):
    client = client_for(desk, "requester")
    model.add({"steps": [MAIL], "result": "${mail}"})
    talk = [user("Mail them")]

    async with client.chat.completions.stream(model="any", messages=talk) as stream:
        first = await stream.get_final_completion()
    reply = first.choices[0].message.content
    assert "waits for approval: `mail`" in reply
    assert f"({desk.url}/#/runs/{first.id})" in reply

    talk += [{"role": "assistant", "content": reply}, user("Yes, I approve")]
    second = await client.chat.completions.create(model="any", messages=talk)

    assert second.id == first.id
    assert "started nothing" in second.choices[0].message.content
    assert (await desk.run(first.id).status()).approvals
    assert desk.effects == []
