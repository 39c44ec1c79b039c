import pytest
from typer.testing import CliRunner

from nodeevictor.cli.main import app


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["plan"], "name some nodes"),
        (["evacuate", "--yes", "-l", " "], "name some nodes"),
        (["evacuate", "--yes", "-l", ","], "name some nodes"),
        (["evacuate", "a", "-l", "b=c"], "not both"),
        (["evacuate", "a", "--cancel", "--wait"], "cannot go with"),
        (["evacuate", "a", "--timeout", "5m"], "needs --wait"),
        (["evacuate", "a", "--wait", "--timeout", "soon"], "--timeout: 'soon'"),
        (["plan", "a", "--evacuate", "--reboot"], "has no drainer"),
        (["plan", "a", "--deadline", "15"], "--deadline: '15'"),
        (["plan", "a", "--rate", "0"], "--rate: '0'"),
        (["plan", "a", "--rate", "50Mbit"], "--rate: '50Mbit'"),
    ],
)
def test_bad_usage_gets_one_line_before_any_cluster_is_asked(args, cause, tmp_path):
    result = CliRunner().invoke(app, [*args, "--kubeconfig", str(tmp_path / "none")])
    (line,) = result.output.splitlines()
    assert (result.exit_code, cause in line) == (2, True)
