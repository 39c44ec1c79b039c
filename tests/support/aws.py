"""Keeps the botocore of a test's own process on the lab's front."""

import os


def point_botocore_at(front, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in front.environment.items():
        monkeypatch.setenv(name, value)
