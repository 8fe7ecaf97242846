"""What the store knows of a run's secrets: which key they are under, and where its tools declare them."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, select

from sagaplan.plan.check.secret_types import mentions_secret
from sagaplan.plan.policy import Schema, ToolSpec
from sagaplan.secrets.vault import Owner, Vault
from sagaplan.settings import Settings
from sagaplan.store import blobs, runs, tables
from sagaplan.store.core import Store

_runs, _requests = tables.runs.c, tables.requests.c


def vault_of(settings: Settings, store: Store, run: str) -> Vault:
    """It reads the store only when it is first used."""

    def find_owner(connection: Connection, key_id: str | None) -> Owner:
        if key_id:
            unset = tables.runs.update().where(_runs.id == run, _runs.key_id.is_(None))
            connection.execute(unset.values(key_id=key_id))
        row = runs.get(connection, run)
        return Owner(_owner_name(store, row.chain[0]), row.key_id)

    return Vault(
        settings, lambda key_id: store.now(lambda c: find_owner(c, key_id), write=key_id is not None)
    )


def vault_of_new(settings: Settings, store: Store, run: str) -> Vault:
    """For a run that has no row yet, unless it is started a second time. Put its `key_id` in the row."""

    def find_owner(key_id: str | None) -> Owner:
        used = store.now(lambda c: c.scalar(select(_runs.key_id).where(_runs.id == run)), write=False)
        return Owner(_owner_name(store, run), used or key_id)

    return Vault(settings, find_owner)


def vault_of_template(settings: Settings, store: Store, template: runs.RunRow) -> Vault:
    """For opening the inputs that a schedule keeps."""
    return Vault(settings, lambda _: Owner(_owner_name(store, template.id), template.key_id))


def _owner_name(store: Store, first_run: str) -> str:
    return f"{store.id}/{first_run}"


def note_schemas(connection: Connection, run: str, specs: Iterable[ToolSpec]) -> None:
    """Keep the schemas that declare secrets, so that a client with no toolbox knows what to seal."""
    found = {
        spec.name: [spec.input_schema, spec.output_schema]
        for spec in specs
        if mentions_secret([spec.input_schema, spec.output_schema])
    }
    if found:
        runs.amend(connection, run, secret_schemas=_schemas(connection, run) | found)


def schemas_of(connection: Connection, run: str, tool: str | None) -> tuple[Schema | None, Schema | None]:
    """A tool's input and output schemas, if either declares a secret."""
    takes, gives = _schemas(connection, run).get(tool or "", (None, None))
    return takes, gives


def has_schemas(connection: Connection, run: str) -> bool:
    return bool(_schemas(connection, run))


def _schemas(connection: Connection, run: str) -> dict[str, Any]:
    return connection.scalar(select(_runs.secret_schemas).where(_runs.id == run)) or {}


def requested(connection: Connection, run: str, request: str) -> tuple[str | None, Any]:
    """The tool of a request, and its arguments with their secrets sealed."""
    query = select(_requests.tool, _requests.args).where(_requests.run == run, _requests.id == request)
    row = connection.execute(query).first()
    return (row.tool, blobs.opened(connection, row.args)) if row else (None, None)
