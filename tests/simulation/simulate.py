"""The entry point of `make simulate` and `make mutations`."""

from tests.simulation.commands import app

if __name__ == "__main__":
    app(prog_name="python -m tests.simulation.simulate")
