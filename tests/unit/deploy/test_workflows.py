import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from deploy import render
from nodeevictor import __version__
from nodeevictor.lab.host import programs
from nodeevictor.lab.host.processes import bare_environment

ROOT = render.DEPLOY.parent
WORKFLOWS = ROOT / ".github" / "workflows"
ACTIONLINT = programs.Bundle("actionlint", ("actionlint==1.7.12", "shellcheck==0.11.0"))


def steps(workflow, job):
    return yaml.safe_load((WORKFLOWS / workflow).read_text())["jobs"][job]["steps"]


async def test_actionlint_and_shellcheck_find_nothing():
    folder = await programs.install(ACTIONLINT)
    argv = [folder / "actionlint", "-shellcheck", folder / "shellcheck", *WORKFLOWS.iterdir()]
    done = subprocess.run(argv, capture_output=True, text=True, cwd=ROOT)  # noqa: ASYNC221
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("registry", "image"), [("", "nodeevictor"), ("host/team", "host/team/nodeevictor")]
)
def test_a_release_packages_a_chart_that_points_at_its_image(helm, tmp_path, registry, image):
    scripts = {step.get("name"): step.get("run") for step in steps("release.yaml", "release")}
    subprocess.run(["cp", "-r", render.DEPLOY, tmp_path], check=True)
    (tmp_path / "nodeevictor").symlink_to(ROOT / "nodeevictor")
    outputs = tmp_path / "outputs"

    def run(step, **variables):
        path = os.pathsep.join([str(helm), str(Path(sys.executable).parent), os.defpath])
        env = bare_environment(tmp_path) | {"PATH": path, "GITHUB_OUTPUT": str(outputs)}
        argv = ["bash", "-e", "-c", scripts[step]]
        return subprocess.run(argv, env=env | variables, cwd=tmp_path).returncode

    assert run("Name the release", GITHUB_REF_NAME="v0.0.0", REGISTRY=registry) == 1
    assert run("Name the release", GITHUB_REF_NAME=f"v{__version__}", REGISTRY=registry) == 0
    assert f"image={image}\n" in outputs.read_text()
    assert run("Package the chart, pointing at the image", IMAGE=image) == 0
    package = tmp_path / "dist" / f"nodeevictor-{__version__}.tgz"
    assert f'image: "{image}:{__version__}"' in render.helm(helm, "template", package)
