"""Talks to the API server on behalf of the pure modules of `upgrade`."""
