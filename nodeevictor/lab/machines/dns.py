"""Stands in for the cluster's DNS, with a hosts file that has the pods of headless Services."""

import shutil
from pathlib import Path

from nodeevictor.lab.host.addresses import LOOPBACK
from nodeevictor.lab.objects import View

_LIBRARY_INDEX = Path("/etc/ld.so.cache")


class Dns:
    """`folder` is the `/etc` of isolated containers. It names no name server, so none is asked."""

    def __init__(self, view: View, folder: Path):
        self.folder = folder
        self._view = view
        self._hosts = ""
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        self._write("nsswitch.conf", "hosts: files\n")
        if _LIBRARY_INDEX.exists():
            shutil.copy(_LIBRARY_INDEX, folder)

    async def reconcile(self) -> None:
        lines = [f"{LOOPBACK} localhost\n"]
        for pod in self._view.pods.items.values():
            host, service = pod.spec.get("hostname"), pod.spec.get("subdomain", "")
            is_served = pod.is_ready and not pod.is_terminating
            if host and is_served and self._view.services.get(service, pod.namespace):
                name = f"{host}.{service}.{pod.namespace}.svc.cluster.local"
                lines.append(f"{pod.status['podIP']} {name}\n")
        if (hosts := "".join(lines)) != self._hosts:
            self._write("hosts", hosts)
            self._hosts = hosts

    def _write(self, name: str, text: str) -> None:
        draft = self.folder / ".draft"
        draft.write_text(text)
        draft.chmod(0o644)
        draft.replace(self.folder / name)
