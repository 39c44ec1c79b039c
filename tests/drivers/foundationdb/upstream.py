"""Files of the FoundationDB operator's that the project does not carry: see the lab's page."""

import os
from pathlib import Path

import pytest

_VARIABLE = "NODEEVICTOR_LAB_FDB_OPERATOR_FILES"
UPSTREAM = Path(os.environ.get(_VARIABLE, ""))
needs_upstream = pytest.mark.skipif(not os.environ.get(_VARIABLE), reason=f"{_VARIABLE} is not set")
