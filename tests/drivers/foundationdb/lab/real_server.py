"""Marks for the tests that need a real FoundationDB. A skipped test says what is missing."""

import os

import pytest

from nodeevictor.lab.errors import LabError
from nodeevictor.lab.foundationdb.real.programs import OperatorPrograms, Programs


def _needs(programs):
    try:
        programs.find()
    except LabError as error:
        return pytest.mark.skip(reason=str(error))
    return pytest.mark.slow


TAKES_LONG = pytest.mark.skipif(
    os.environ.get("NODEEVICTOR_LAB_REAL_FDB") != "1",
    reason="takes long: set NODEEVICTOR_LAB_REAL_FDB=1",
)
REAL_SERVER = [_needs(Programs), TAKES_LONG, pytest.mark.timeout(3600)]
REAL_OPERATOR = [_needs(OperatorPrograms), pytest.mark.lab, pytest.mark.timeout(3600)]
