"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from sagaplan.api import (
    callbacks,
    catalog,
    chat,
    forecasts,
    health,
    page,
    problems,
    request_details,
    run_actions,
    run_plans,
    run_queries,
    schedules,
)
from sagaplan.api.middleware import SecurityMiddleware
from sagaplan.api.openapi import with_examples, with_released_names
from sagaplan.api.service import Service


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        return with_examples(with_released_names(super().openapi()))


def build(service: Service) -> FastAPI:
    app = _App(
        title="sagaplan",
        version=version("sagaplan"),
        description=(
            "Start, follow and control runs. Once there are tokens, send Authorization: Bearer TOKEN."
        ),
        # FastAPI's own documentation pages load their scripts from other sites.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.add_middleware(SecurityMiddleware, service=service)
    problems.install(app)
    for module in (run_actions, run_queries, run_plans, schedules, callbacks, catalog, chat, health, page):
        app.include_router(module.routes)
    for router in (request_details.routes, forecasts.routes, health.probes):
        app.include_router(router)
    return app
