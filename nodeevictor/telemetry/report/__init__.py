"""The report of an upgrade, built from its NodeDrains."""
