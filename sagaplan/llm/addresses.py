"""Turns the address that a user gives into the address of one operation. Azure has several forms.

- `https://NAME.openai.azure.com`, with or without `/openai/v1`, is the v1 API.
- The same with `?api-version=DATE` and no path is the deployment that the model names, at that version.
- `.../openai/deployments/NAME?api-version=DATE` is that deployment, and a fallback model names another.

The Responses API is always reached through v1.
"""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal
from urllib.parse import parse_qsl, quote, unquote, urlsplit

if TYPE_CHECKING:
    from openai import RequestOptions

Operation = Literal["chat/completions", "responses"]

_AZURE_HOST = re.compile(r"\.(openai|cognitiveservices|services\.ai|api\.cognitive)\.(azure|microsoft)\.\w+$")
_AZURE_PATH = re.compile(r"(?P<root>.*?)(?:/openai(?:/v1|/deployments/(?P<deployment>[^/]+))?)?")
_AZURE_VERSION = "2024-10-21"
"""A deployment's address does not work without a version. This is the latest dated one that is no preview."""


@dataclass(frozen=True)
class Target:
    """Where one request goes."""

    url: str
    query: dict[str, str]
    model: str
    is_azure: bool = False

    def options(self, key: str) -> "RequestOptions":
        """The SDK's options for the request."""
        options: RequestOptions = {"params": self.query, "security": {"bearer_auth": True}}
        if self.is_azure and not key.startswith("eyJ"):
            # An Entra token (a JWT) goes as the usual bearer token, but a key has a header of its own, which
            # would follow a redirect to another host.
            options |= {"headers": {"api-key": key}, "follow_redirects": False}
        return options


def with_deployment(address: str, name: str) -> str:
    """If the address names an Azure deployment, return that of another one on the same resource."""
    return re.sub(r"(?<=/openai/deployments/)[^/?]+", quote(name, safe=""), address)


def target_of(address: str, operation: Operation, model: str) -> Target:
    """The address may be a whole endpoint, as Azure's portal shows it. Its query is kept."""
    parts = urlsplit(address)
    origin, query = f"{parts.scheme}://{parts.netloc}", dict(parse_qsl(parts.query))
    path = re.sub(r"/(chat/completions|responses)$", "", parts.path.rstrip("/"))
    is_azure = bool(
        _AZURE_HOST.search(parts.hostname or "") or "api-version" in query or "/openai/deployments/" in path
    )
    form = _AZURE_PATH.fullmatch(path)
    if not (is_azure and form) or (path and form["root"] == path):
        return Target(f"{origin}{path}/{operation}", query, model, is_azure)
    root = f"{origin}{form['root']}/openai"
    if form["deployment"]:
        model = unquote(form["deployment"])
    version = query.pop("api-version", "")
    is_dated = version[:1].isdigit()
    if operation != "responses" and (form["deployment"] or (is_dated and not path.endswith("/v1"))):
        query["api-version"] = version or _AZURE_VERSION
        return Target(f"{root}/deployments/{quote(model, safe='')}/{operation}", query, model, True)
    if version and not is_dated:
        # The v1 API refuses a dated version, but takes `preview`.
        query["api-version"] = version
    return Target(f"{root}/v1/{operation}", query, model, True)
