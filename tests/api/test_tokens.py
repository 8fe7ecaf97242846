"""The token commands."""

import json

import pytest
from sqlalchemy import select

from sagaplan.cli.app import main
from sagaplan.store import tables, tokens
from sagaplan.store.database import open_engine, transaction


@pytest.fixture
def token(database_url, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("SAGAPLAN_DATABASE_URL", database_url)
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main(["token", *arguments])
        said = capsys.readouterr()
        assert ended.value.code == status, said.err
        return said.err if status else said.out.strip()

    return command


def test_tokens_are_kept_hashed_and_revoked_by_id_or_name(token, database_url):
    old, new = (
        token("add", "ops", "--role", "admin"),
        token("add", "ops", "--role", "值班", "--role", "on call"),
    )
    token("revoke", json.loads(token("list", "--json"))[0]["id"])

    engine = open_engine(database_url)
    with transaction(engine, write=False) as connection:
        assert tokens.holder(connection, old) is None
        assert tokens.holder(connection, new).roles == ("值班", "on call")
        assert new[-20:] not in str(connection.execute(select(tables.tokens)).all()) + token("list")
    engine.dispose()
    token("revoke", "ops")
    assert token("list").count("revoked") == 2

    assert "Did you mean 'ops'" in token("revoke", "opz", status=2)
    assert "would count as 'ops'" in token("add", "OPS", status=2)
    assert "cannot be a name" in token("add", "a\nb", status=2)
    assert "cannot be given" in token("add", "ops", "--role", "requester", status=2)
    assert "cannot be a role" in token("add", "ops", "--role", "admin,finance", status=2)
