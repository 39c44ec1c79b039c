"""Skips a test that runs Ceph where it is not installed, and says how to install it."""

import pytest

from nodeevictor.lab.ceph.programs import require_ceph
from nodeevictor.lab.errors import LabError


def _why_not():
    try:
        require_ceph()
    except LabError as error:
        return str(error)
    return ""


needs_ceph = pytest.mark.skipif(bool(_why_not()), reason=_why_not())
