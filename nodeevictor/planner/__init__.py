"""Decides what happens next, from a snapshot. No I/O, no clock and no database names."""
