"""The Dockerfile's own steps, carried out in folders. No image is built."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from nodeevictor import __version__
from nodeevictor.lab.host import programs
from nodeevictor.lab.host.processes import Process, pod_user
from nodeevictor.lab.machines.sandbox import request_token
from tests.support.drain_env import SYSTEM

ROOT = Path(__file__).parents[3]
BASE = programs.Bundle("image-base", ("python=3.11", "pip"), runs_in_pods=True)
READ_ONLY = """
import errno, os, sys

def refuse_writes(event, args):
    writes = event == "open" and not isinstance(args[0], int) and args[2] & os.O_ACCMODE
    if event == "os.mkdir" or (writes and not os.fsdecode(args[0]).startswith(("/dev/", "/proc/"))):
        raise OSError(errno.EROFS, "Read-only file system", args[0])

sys.addaudithook(refuse_writes)
"""


def instructions():
    text = re.sub(r"^#.*\n", "", (ROOT / "Dockerfile").read_text(), flags=re.M).replace("\\\n", "")
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line]


class Build:
    """A stage is the folder `root`, and conda-forge's Python stands in for the base image's."""

    def __init__(self, folder, base):
        self.base = base
        self.root, self.earlier_stage = folder / "stage", folder / "earlier"
        self.env, self.workdir, self.config = {}, self.root, {}
        self.admitted = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)

    def carry_out(self, word, rest):
        if word == "FROM":
            if self.root.exists():
                self.root.rename(self.earlier_stage)
            self.root.mkdir()
            self.env, self.workdir = {"PATH": f"{self.base}:{os.defpath}"}, self.root
        elif word == "ENV":
            pairs = self._rooted(rest).replace("$PATH", self.env["PATH"]).split()
            self.env |= dict(pair.split("=", 1) for pair in pairs)
        elif word == "WORKDIR":
            self.workdir = self.root / rest.lstrip("/")
            self.workdir.mkdir()
        elif word == "COPY":
            self._copy(*rest.split())
        elif word == "RUN":
            # The machine's own settings tell pip where packages come from.
            env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | self.env
            script = f"umask 022 && {self._rooted(rest)}"
            subprocess.run(script, shell=True, check=True, cwd=self.workdir, env=env)
        else:
            assert word in ("ARG", "USER", "EXPOSE", "ENTRYPOINT", "CMD"), f"teach the test {word}"
            self.config[word] = rest

    def _rooted(self, text):
        return text.replace("/opt/", f"{self.root}/opt/")

    def _copy(self, *words):
        *sources, target = words
        if sources[0].startswith("--from="):
            origin = self.earlier_stage / sources[1].lstrip("/")
            shutil.copytree(origin, self.root / target.lstrip("/"), symlinks=True)
            return
        for source in sources:
            assert source in self.admitted, f".dockerignore leaves out {source}"
            if (ROOT / source).is_dir():
                ignore = shutil.ignore_patterns("__pycache__")
                shutil.copytree(ROOT / source, self.workdir / target, ignore=ignore)
            else:
                shutil.copy(ROOT / source, self.workdir / target)


@pytest.fixture
async def built():
    # Not tmp_path, which no other user can enter.
    with tempfile.TemporaryDirectory(prefix="nodeevictor-image-", dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        build = Build(Path(folder), await programs.install(BASE))
        for word, rest in instructions():
            build.carry_out(word, rest)
        shutil.rmtree(build.earlier_stage)
        yield build


async def test_the_entry_point_guards_unprivileged_and_writes_no_file(built, env, lab, nodes):
    assert re.fullmatch(r"[1-9]\d*:[1-9]\d*", built.config["USER"])
    (packages,) = built.root.glob("opt/nodeevictor/lib/*/site-packages")
    pins = (ROOT / "constraints.txt").read_text().lower().replace("-", "_").split()
    installed = {each.stem.lower().replace("-", "==") for each in packages.glob("*.dist-info")}
    assert installed - set(pins) == {f"nodeevictor=={__version__}"}
    assert not any((packages / name).exists() for name in ("nodeevictor/lab", "pip", "rattler"))
    assert (packages / "botocore").is_dir()

    (packages / "sitecustomize.py").write_text(READ_ONLY)
    (built.root / "ca.crt").write_bytes(lab.control_plane.authority.certificate)
    token = await request_token(lab.kube, SYSTEM, "nodeevictor")
    kubeconfig = json.loads(lab.control_plane.kubeconfig_for({"token": token}))
    cluster = {"server": lab.control_plane.url, "certificate-authority": f"{built.root}/ca.crt"}
    kubeconfig["clusters"][0]["cluster"] = cluster  # a file, as in a pod
    (built.root / "kubeconfig").write_text(json.dumps(kubeconfig))
    ports = lab.daemon()  # never started
    environment = built.env | {
        "KUBECONFIG": str(built.root / "kubeconfig"),
        "NODEEVICTOR_WEBHOOK_URL": ports.webhook_url,
        "NODEEVICTOR_METRICS_PORT": str(ports.metrics_port),
    }

    async def start(*args):
        argv = [*json.loads(built.config["ENTRYPOINT"]), *args]
        return await Process.start_logged(
            argv, env=environment, log=ports.log_file, cwd=built.root, user=pod_user()
        )

    assert await (await start("uninstall", "--help")).wait() == 0
    assert await (await start("rehearse")).wait() == 2
    assert "Traceback" not in ports.log

    daemon = await start(*json.loads(built.config["CMD"]))
    try:
        (member,) = await env.stateful_set(replicas=1, storage=None)
        await env.apply_policy()
        await env.wait_condition("Guarded", "True")
        assert (await env.evict(member.name))[0] == 429
        assert await daemon.stop(30) == 0
    finally:
        await daemon.kill()
    assert "Read-only" not in ports.log
