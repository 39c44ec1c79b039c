"""Turns a pod's spec into folders, an environment and a command line."""

import base64
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nodeevictor.kube import resources
from nodeevictor.kube.client import Json, Kube
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.host.processes import User, bare_environment
from nodeevictor.lab.machines.images import Launch
from nodeevictor.lab.machines.volumes import Volumes
from nodeevictor.lab.objects import SERVICE_ACCOUNTS, Object

ROOT_VARIABLE = "CONTAINER_ROOT"
_ACCOUNT_FOLDER = "var/run/secrets/kubernetes.io/serviceaccount"
_TOKEN_SECONDS = 24 * 3600


@dataclass(frozen=True, slots=True)
class Sandboxes:
    """There is no mount namespace: a mount is a link under the container's working folder."""

    kube: Kube
    volumes: Volumes
    folder: Path
    logs: Path
    user: User | None
    kubeconfig_for: Callable[[Json], str]
    authority: bytes
    """The certificate of the API server's authority."""

    async def prepare(self, pod: Object, container: Json, ip: str) -> Launch:
        """Raises `LabError` or `KubeError` while something that the pod refers to is missing."""
        root = self._make(self.folder / pod.uid / "containers" / container["name"])
        sources = {volume["name"]: volume for volume in pod.spec.get("volumes", ())}
        for mount in container.get("volumeMounts", ()):
            link = root / os.path.normpath("/" + mount["mountPath"]).lstrip("/")
            if not link.is_symlink():
                target = await self._volume(pod, sources[mount["name"]])
                self._make(link.parent)
                link.symlink_to(target)
        env = {**bare_environment(root), ROOT_VARIABLE: str(root)}
        if pod.spec.get("serviceAccountName", "default") != "default":
            env["KUBECONFIG"] = str(await self._kubeconfig(pod, root))
        for variable in container.get("env", ()):
            if "valueFrom" in variable:
                env[variable["name"]] = await self._look_up(pod, ip, variable["valueFrom"])
            else:
                env[variable["name"]] = _expand(variable.get("value", ""), env)
        words = [*container.get("command", ()), *container.get("args", ())]
        argv = [_expand(word, env) for word in words]
        log = self.logs / f"{pod.namespace}_{pod.name}_{container['name']}.log"
        return Launch(pod, container, ip, argv, env, root, log, self.user)

    async def refresh(self, pod: Object) -> None:
        """Brings the files of the pod's ConfigMap volumes up to date."""
        for volume in pod.spec.get("volumes", ()):
            folder = self.folder / pod.uid / "volumes" / volume["name"]
            if "configMap" in volume and folder.exists():
                await self._volume(pod, volume)

    def remove(self, pod: Object) -> None:
        shutil.rmtree(self.folder / pod.uid, ignore_errors=True)

    async def _volume(self, pod: Object, volume: Json) -> Path:
        if "persistentVolumeClaim" in volume or "ephemeral" in volume:
            generated = f"{pod.name}-{volume['name']}"
            claim = volume.get("persistentVolumeClaim", {}).get("claimName", generated)
            return self._make(self.volumes.folder_of_claim(pod.namespace, claim, pod.node_name))
        if "hostPath" in volume:
            return self._make(self.volumes.host_path(pod.node_name, volume["hostPath"]["path"]))
        folder = self._make(self.folder / pod.uid / "volumes" / volume["name"])
        files: dict[str, bytes] = {}
        if "secret" in volume:
            files = await self._data(resources.SECRETS, pod, volume["secret"]["secretName"])
        elif "configMap" in volume:
            files = await self._data(resources.CONFIG_MAPS, pod, volume["configMap"]["name"])
            files = _chosen(files, volume["configMap"])
        for name, content in files.items():
            path = folder / name
            if path.is_symlink() or not path.is_file() or path.read_bytes() != content:
                self._make(path.parent)
                self._write(path, content)
        return folder

    async def _look_up(self, pod: Object, ip: str, source: Json) -> str:
        if "fieldRef" in source:
            return _field(pod, ip, source["fieldRef"]["fieldPath"])
        kinds = {"secretKeyRef": resources.SECRETS, "configMapKeyRef": resources.CONFIG_MAPS}
        for field, kind in kinds.items():
            if reference := source.get(field):
                data = await self._data(kind, pod, reference["name"])
                if reference["key"] not in data:
                    raise LabError(f"{reference['name']} has no key {reference['key']}")
                return data[reference["key"]].decode()
        raise LabError(f"the lab's kubelet does not support {', '.join(source)}")

    async def _data(self, kind: resources.Resource, pod: Object, name: str) -> dict[str, bytes]:
        data = (await self.kube.get(kind.path(pod.namespace, name), Json)).get("data", {})
        decode = base64.b64decode if kind is resources.SECRETS else str.encode
        return {key: decode(value) for key, value in data.items()}

    async def _kubeconfig(self, pod: Object, root: Path) -> Path:
        """Mounts the account's token, and returns a kubeconfig for programs that see no mount."""
        token = await request_token(self.kube, pod.namespace, pod.spec["serviceAccountName"], pod)
        if (mount := root / _ACCOUNT_FOLDER).is_symlink():
            folder = mount.resolve()
            if folder.parent == self.folder / pod.uid / "volumes":  # the pod can change the link
                self._write(folder / "token", token.encode())
                self._write(folder / "ca.crt", self.authority)
        path = root / ".kubeconfig"
        self._write(path, self.kubeconfig_for({"token": token}).encode())
        return path

    def _make(self, folder: Path) -> Path:
        if not folder.exists():
            self._make(folder.parent)
            folder.mkdir(mode=0o700)
            self._hand_over(folder)
        return folder

    def _write(self, path: Path, content: bytes) -> None:
        draft = path.with_name(f".{path.name}.draft")  # a running program sees no half of a file
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:  # never through a link that the pod has left there
            file.write(content)
        self._hand_over(draft)
        draft.replace(path)

    def _hand_over(self, path: Path) -> None:
        if self.user:
            os.chown(path, self.user.uid, self.user.gid, follow_symlinks=False)


async def request_token(kube: Kube, namespace: str, account: str, pod: Object | None = None) -> str:
    """A token that is bound to a pod ends with it."""
    spec: Json = {"expirationSeconds": _TOKEN_SECONDS}
    if pod:
        spec["boundObjectRef"] = {"kind": "Pod", "name": pod.name, "uid": pod.uid}
    answer = await kube.create(SERVICE_ACCOUNTS.path(namespace, account, "token"), {"spec": spec})
    return str(answer["status"]["token"])


def _chosen(files: dict[str, bytes], source: Json) -> dict[str, bytes]:
    """The keys that a volume's `items` pick, under their paths. With no `items`, all of them."""
    items = source.get("items", ())
    if missing := [item["key"] for item in items if item["key"] not in files]:
        raise LabError(f"{source['name']} has no key {missing[0]}")
    return {item["path"]: files[item["key"]] for item in items} or files


def _field(pod: Object, ip: str, path: str) -> str:
    if keyed := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
        return str(getattr(pod.metadata, keyed[1]).get(keyed[2], ""))
    # The API server admits no other path.
    return {
        "metadata.name": pod.name,
        "metadata.namespace": pod.namespace,
        "metadata.uid": pod.uid,
        "spec.nodeName": pod.node_name,
        "spec.serviceAccountName": str(pod.spec.get("serviceAccountName", "")),
        "status.podIP": ip,
        "status.podIPs": ip,
        "status.hostIP": LOOPBACK,
        "status.hostIPs": LOOPBACK,
    }[path]


def _expand(text: str, env: dict[str, str]) -> str:
    """Kubernetes' rule: `$(NAME)` is replaced if it is known, and `$$` is one `$`."""
    return re.sub(
        r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text
    )
