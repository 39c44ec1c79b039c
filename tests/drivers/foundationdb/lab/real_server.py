"""Marks for the tests that need a real FoundationDB."""

import os
import shutil

import pytest

REAL_SERVER = [
    pytest.mark.skipif(
        not (shutil.which("fdbserver") and shutil.which("fdbcli")),
        reason="fdbserver and fdbcli are not on PATH",
    ),
    pytest.mark.skipif(
        os.environ.get("NODEEVICTOR_LAB_REAL_FDB") != "1",
        reason="takes long: set NODEEVICTOR_LAB_REAL_FDB=1",
    ),
    pytest.mark.timeout(3600),
]
