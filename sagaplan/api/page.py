"""Serves the web page's files. They contain no data, so they need no token."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

routes = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).with_name("static")
# The system's table of media types is not used, because on some machines it lists scripts as plain text.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in _FOLDER.iterdir() if path.suffix in _TYPES}


@routes.get("/static/{name}")
async def static_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404)
    return FileResponse(_FILES[name], media_type=_TYPES[_FILES[name].suffix])


@routes.get("/")
async def page() -> FileResponse:
    return await static_file("index.html")


@routes.get("/docs")
async def reference() -> FileResponse:
    return await static_file("reference.html")
