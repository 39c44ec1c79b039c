"""The errors that `upgrade` raises, besides those of the Kubernetes client."""

from nodeevictor.model import names


class UnknownNameError(Exception):
    """The caller named a namespace or a drainer that does not exist."""


class MissingCrdError(Exception):
    """One of nodeevictor's CRDs is not installed.

    This is not a `KubeError`, because loops that wait out an outage must not wait for a CRD.
    """

    def __init__(self, plural: str):
        super().__init__(f"the CRD {plural}.{names.GROUP} is not installed")
