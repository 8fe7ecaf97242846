"""The FastAPI application."""

from importlib.metadata import version

from fastapi import FastAPI

from sagaplan.api import catalog, chat, health, page, problems, reading, steering
from sagaplan.api.guard import Guard
from sagaplan.api.service import Service


def build(service: Service) -> FastAPI:
    app = FastAPI(
        title="sagaplan",
        version=version("sagaplan"),
        description="Start, follow and steer runs. Once there are tokens, send Authorization: Bearer TOKEN.",
        # FastAPI's own documentation pages load their scripts from other sites.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    app.add_middleware(Guard, service=service)
    problems.install(app)
    for module in (steering, reading, catalog, chat, health, page):
        app.include_router(module.routes)
    app.include_router(health.probes)
    return app
