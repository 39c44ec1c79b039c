"""Upgrades every node under a database, unguarded and then guarded, and counts the loss."""
