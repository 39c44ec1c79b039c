import asyncio
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from nodeevictor.cli.main import app
from tests.drivers.hook.store import PASSWORD, USERNAME


@pytest.fixture
def credentials_folder(tmp_path):
    folder = tmp_path / "credentials"
    folder.mkdir()
    (folder / "username").write_text(USERNAME)
    (folder / "password").write_text(f"{PASSWORD}\r\n")
    return folder


@pytest.fixture
def check():
    """`nodeevictor hook check`, in a thread so that this process's servers can answer it."""

    async def check(*arguments):
        words = ["hook", "check", *map(str, arguments)]
        return await asyncio.to_thread(CliRunner().invoke, app, words, catch_exceptions=False)

    return check


@pytest.fixture(scope="session")
def validate():
    """Checks a message against the shipped schema, with a validator that is not ours."""
    from jsonschema import Draft202012Validator

    schema = json.loads((Path(__file__).parents[3] / "config/hook-v1.schema.json").read_text())
    Draft202012Validator.check_schema(schema)

    def validate(message, kind="State"):
        Draft202012Validator(schema | {"$ref": f"#/$defs/{kind}"}).validate(message)

    return validate
