"""Where requests go. An address that is not on loopback is only worked out, and never called."""

import os

import pytest

from sagaplan import SagaplanError
from sagaplan.llm.addresses import target_of
from sagaplan.llm.exchange import ModelError
from sagaplan.llm.settings import ModelSettings
from sagaplan.project.dotenv import load_dotenv
from sagaplan.testing import Http
from tests.llm.wire import record_requests, refusal, response, said

KEY, DATED = "0123456789abcdef", "?api-version=2025-01-01-preview"
PROD = "/openai/deployments/prod"


def test_a_key_and_a_model_mean_openai():
    assert ModelSettings.load(OPENAI_API_KEY="sk-1", model="m").require() == (
        "https://api.openai.com/v1",
        "m",
    )


@pytest.mark.parametrize("key", ["", "none", "EMPTY"])
def test_a_placeholder_for_a_key_does_not(key):
    with pytest.raises(SagaplanError, match="OPENAI_BASE_URL must be set"):
        ModelSettings.load(OPENAI_API_KEY=key, model="m").require()


def test_a_developer_s_key_gives_no_test_an_address(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".env").write_text("OPENAI_API_KEY=sk-of-the-developer")
    load_dotenv()
    assert (os.environ["OPENAI_API_KEY"], ModelSettings.load(model="m").address) == ("none", None)


@pytest.mark.parametrize("host", ["openai.azure.com", "cognitiveservices.azure.com", "openai.azure.us"])
@pytest.mark.parametrize("path", ["", "/", "/openai", "/openai/v1/"])
def test_an_azure_resource_is_asked_through_its_v1_api(host, path):
    target = target_of(f"https://shop.{host}{path}", "chat/completions", "prod")
    assert (target.url, target.query) == (f"https://shop.{host}/openai/v1/chat/completions", {})
    assert target.options(KEY)["headers"] == {"api-key": KEY}


@pytest.mark.parametrize(
    ("given", "api", "path", "name"),
    [
        ("/openai/v1/", "chat", "/openai/v1/chat/completions", "scripted"),
        (
            "/openai/v1?api-version=preview",
            "responses",
            "/openai/v1/responses?api-version=preview",
            "scripted",
        ),
        (f"/openai/v1{DATED}", "chat", "/openai/v1/chat/completions", "scripted"),
        (f"{PROD}{DATED}", "chat", f"{PROD}/chat/completions{DATED}", "prod"),
        (f"{PROD}/chat/completions{DATED}", "chat", f"{PROD}/chat/completions{DATED}", "prod"),
        (f"/gateway{PROD}", "chat", f"/gateway{PROD}/chat/completions?api-version=2024-10-21", "prod"),
        (f"{PROD}{DATED}", "responses", "/openai/v1/responses", "prod"),
        (f"/{DATED}", "chat", f"/openai/deployments/scripted/chat/completions{DATED}", "scripted"),
        (f"/models{DATED}", "chat", f"/models/chat/completions{DATED}", "scripted"),
        ("/v1beta/openai/", "chat", "/v1beta/openai/chat/completions", "scripted"),
        ("/v1?tenant=7", "chat", "/v1/chat/completions?tenant=7", "scripted"),
    ],
)
async def test_each_form_of_address_reaches_its_endpoint(model, ask, given, api, path, name):
    seen = record_requests(model)
    model.add("Dry." if api == "chat" else response(said("Dry.")))

    await ask(OPENAI_BASE_URL=model.url.removesuffix("/v1") + given, OPENAI_API_KEY=KEY, model_api=api)

    [(asked, headers)] = seen
    assert (asked, model.requests[0]["model"], headers["Authorization"]) == (path, name, f"Bearer {KEY}")
    assert headers["api-key"] == (KEY if "api-version" in path + given else None)


async def test_the_fallback_is_another_deployment_and_a_token_is_no_key(model, ask):
    seen = record_requests(model)
    model.add(refusal("No such deployment", 404), "Dry.")

    address = model.url.replace("/v1", PROD + DATED)
    await ask(OPENAI_BASE_URL=address, OPENAI_API_KEY="eyJhbGciOi.e30.c2ln", fallback_model="spare")

    assert [(path.split("/")[3], headers["api-key"]) for path, headers in seen] == [
        ("prod", None),
        ("spare", None),
    ]


async def test_an_azure_key_follows_no_redirect(model, ask):
    model.add(Http(307, "", {"Location": f"{model.url}/elsewhere"}))
    with pytest.raises(ModelError, match="307"):
        await ask(OPENAI_BASE_URL=model.url.replace("/v1", PROD + DATED), OPENAI_API_KEY=KEY)
    assert len(model.requests) == 1
