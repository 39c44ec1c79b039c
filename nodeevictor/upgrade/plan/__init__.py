"""Judges an upgrade before it starts: whether it would finish, and what stands in its way."""
