"""The real programs that the lab runs: their versions, and the cache that holds them."""

import asyncio
import fcntl
import hashlib
import os
import stat
import sys
from dataclasses import dataclass
from pathlib import Path

from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host.processes import Process, import_path, pod_user

CACHE_VARIABLE = "NODEEVICTOR_LAB_CACHE"
COMPLETE_MARK = ".complete"
JARS_FOLDER = "jars"
JAVA = ("openjdk==17.0.18", "maven==3.9.16")


@dataclass(frozen=True, slots=True)
class Bundle:
    """Programs that are installed together, from conda-forge and then by the bundle's own pip.

    `jars` are Maven coordinates, GROUP:ARTIFACT:VERSION[:CLASSIFIER]. They need `JAVA` in `conda`.
    `go` are programs, MODULE@VERSION:FOLDER, which the machine's own Go builds.
    """

    name: str
    conda: tuple[str, ...]
    pip: tuple[str, ...] = ()
    runs_in_pods: bool = False
    jars: tuple[str, ...] = ()
    go: tuple[str, ...] = ()

    @property
    def folder_name(self) -> str:
        specs = self.conda + self.pip + self.jars + self.go
        digest = hashlib.sha256(" ".join(specs).encode()).hexdigest()
        return f"{self.name}-{digest[:10]}"


KUBERNETES = Bundle(
    "kubernetes", ("etcd==3.4.16", "kubernetes-server==1.34.3", "kubernetes-client==1.34.3")
)
HELM = Bundle("helm", ("kubernetes-helm==4.2.0",))
PATRONI = Bundle(
    "patroni",
    ("postgresql==17.10", "python=3.12", "psycopg2==2.9.10", "pip"),
    pip=("patroni[kubernetes]==4.1.5",),
    runs_in_pods=True,
)
OPENSEARCH = Bundle("opensearch", ("opensearch==3.5.0",), runs_in_pods=True)
KAFKA = Bundle(
    "kafka",
    JAVA,
    runs_in_pods=True,
    jars=("org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36"),
)
CASSANDRA = Bundle(
    "cassandra", JAVA, runs_in_pods=True, jars=("org.apache.cassandra:cassandra-all:5.0.9",)
)
CLOUDNATIVEPG = Bundle(
    "cloudnativepg",
    ("postgresql==18.6", "bubblewrap==0.11.1"),
    runs_in_pods=True,
    go=("github.com/cloudnative-pg/cloudnative-pg@v1.30.2:cmd/manager",),
)


async def install(bundle: Bundle) -> Path:
    """The bundle's `bin` folder. The first call on a machine downloads it."""
    cache = cache_folder()
    user = pod_user()
    if bundle.runs_in_pods and user and not user.can_enter(cache):
        raise LabError(
            f"pods run as {user.name}, who cannot enter {cache}: "
            f"set {CACHE_VARIABLE} to a folder that every user can reach"
        )
    prefix = cache / bundle.folder_name
    if not (prefix / COMPLETE_MARK).exists():
        try:
            lock = os.open(cache / "install.lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise _unusable(cache, error) from None
        try:
            await _acquire(lock)
            if not (prefix / COMPLETE_MARK).exists():
                await _run_installer(bundle, prefix)
        finally:
            os.close(lock)
    return prefix / "bin"


def jars_folder(bin_folder: Path) -> Path:
    """Where an installed bundle's jars are, each named GROUP.ARTIFACT-VERSION.jar."""
    return bin_folder.with_name(JARS_FOLDER)


def cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        folder = Path(chosen).expanduser()
    elif os.geteuid() == 0:
        folder = Path("/var/cache/nodeevictor")  # pods cannot enter root's home
    else:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nodeevictor")
    try:
        folder = folder.resolve()
        for step in (*reversed(folder.parents), folder):
            _create_if_missing(step)
            _require_trusted(step, is_cache=step == folder)
    except OSError as error:
        raise _unusable(folder, error) from None
    return folder


def _create_if_missing(folder: Path) -> None:
    if not folder.exists():
        folder.mkdir(mode=0o755, exist_ok=True)
        if not folder.is_symlink():
            folder.chmod(0o755)  # whatever the umask


def _require_trusted(folder: Path, *, is_cache: bool) -> None:
    """We run what is in the cache, so nobody else may have been able to put it there."""
    info = folder.lstat()
    if not stat.S_ISDIR(info.st_mode):
        problem = "is not a folder"
    elif os.geteuid() != 0 and not is_cache:
        return
    elif info.st_uid not in (0, os.geteuid()):
        problem = "belongs to another user"
    elif info.st_mode & 0o022 and (is_cache or not info.st_mode & stat.S_ISVTX):
        problem = "can be written by other users"
    else:
        return
    raise LabError(f"{folder} {problem}, so it cannot hold the lab's cache: set {CACHE_VARIABLE}")


def _unusable(cache: Path, error: OSError) -> LabError:
    return LabError(f"cannot use the cache {cache}: {error.strerror}; set {CACHE_VARIABLE}")


async def _acquire(lock: int) -> None:
    while True:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(0.2)  # a blocking call could not be interrupted


async def _run_installer(bundle: Bundle, prefix: Path) -> None:
    # The one child that needs the user's proxy and certificate settings.
    environment = {name: value for name, value in os.environ.items() if name != "KUBECONFIG"}
    installer = await Process.start(
        [
            sys.executable,
            "-m",
            "nodeevictor.lab.host.installer",
            prefix,
            *bundle.conda,
            "--",
            *bundle.pip,
            "--",
            *bundle.jars,
            "--",
            *bundle.go,
        ],
        env=environment | import_path(),
        cwd=prefix.parent,
        stdout=asyncio.subprocess.PIPE,
        stderr=None,
    )
    try:
        assert installer.stdout
        problem = (await installer.stdout.read()).decode(errors="replace").strip()
        code = await installer.wait()
    finally:
        await installer.kill()
    if not (prefix / COMPLETE_MARK).exists():
        sources = "conda-forge and Maven Central" if bundle.jars else "conda-forge"
        sources += " and Go's modules" if bundle.go else ""
        raise LabError(
            f"cannot install {bundle.name}: {problem or f'exit code {code}'}; run this again "
            f"where {sources} can be reached, which installs it into {prefix.parent}"
        )
