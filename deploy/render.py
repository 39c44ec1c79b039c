"""Writes the files of deploy/ that follow from others: `python -m deploy.render`."""

import asyncio
import json
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from nodeevictor.api import crds
from nodeevictor.api.policy import PolicyDefaults
from nodeevictor.daemon.settings import Settings
from nodeevictor.lab.host import programs
from nodeevictor.lab.host.processes import bare_environment

DEPLOY = Path(__file__).parent
CHART = DEPLOY / "chart"
NAMESPACE = "nodeevictor-system"

_HEADER = "# Rendered from deploy/chart by `make crds`. Do not edit.\n"
_NAMESPACE = f"apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {NAMESPACE}\n"
_SCHEMA = CHART / "values.schema.json"
_RIGHTS = "templates/rights/"


class ChartError(Exception):
    """What helm said."""


def helm(folder: Path, *args: str | Path) -> str:
    """Runs the helm in `folder`, with no kubeconfig, plugin or repository of the user's."""
    environment = bare_environment(folder / "no-home")
    done = subprocess.run([folder / "helm", *args], capture_output=True, text=True, env=environment)
    if done.returncode:
        raise ChartError(done.stderr + done.stdout)
    return done.stdout


def template(folder: Path, args: Sequence[str | Path] = ()) -> str:
    return helm(folder, "template", "nodeevictor", CHART, "--namespace", NAMESPACE, *args)


def derived_files(folder: Path) -> dict[Path, str]:
    # Copies, since Flux drops symbolic links from a repository.
    files = {
        CHART / "files" / "crds" / crds.file_name(each): crds.render(each)
        for each in crds.definitions()
    }
    files[_SCHEMA] = _with_setting_names(_SCHEMA.read_text())
    rendered = template(folder, ["--no-hooks", "--set", "crds.install=false"])
    rights, daemon = [_NAMESPACE], []
    for source, text in re.findall(
        r"^# Source: (\S+)\n(.*?)(?=^---$|\Z)", rendered, re.MULTILINE | re.DOTALL
    ):
        (rights if _RIGHTS in source else daemon).append(text.strip() + "\n")
    files[DEPLOY / "rbac.yaml"] = _HEADER + "---\n".join(rights)
    files[DEPLOY / "daemon.yaml"] = _HEADER + "---\n".join(daemon)
    return files


def _with_setting_names(schema: str) -> str:
    """So that helm refuses a mistyped setting, and not the pods that it has rolled out."""
    for definition, model in (("setting", Settings), ("policyDefault", PolicyDefaults)):
        names = json.dumps([field.alias for field in model.model_fields.values()], indent=2)
        pattern = rf'(?<="{definition}": {{"enum": )\[.*?\]'
        schema = re.sub(pattern, names.replace("\n", "\n    "), schema, flags=re.DOTALL)
    return schema


if __name__ == "__main__":
    for path, content in derived_files(asyncio.run(programs.install(programs.HELM))).items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)
