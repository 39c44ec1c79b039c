import json

import pytest
import yaml

from deploy import render


@pytest.fixture
def chart(helm, tmp_path):
    """`chart(*flags, **values)` renders it, as {"Kind/name": object}."""

    def rendered(*flags, **values):
        file = tmp_path / "values.json"
        file.write_text(json.dumps(values))
        text = render.template(helm, ["--values", file, *flags])
        return {_key(each): each for each in yaml.load_all(text, yaml.CSafeLoader) if each}

    return rendered


def _key(each):
    metadata = each["metadata"]
    elsewhere = metadata.get("namespace", render.NAMESPACE) != render.NAMESPACE
    return f"{each['kind']}/{metadata['name']}" + (f"@{metadata['namespace']}" if elsewhere else "")
