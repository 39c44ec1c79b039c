"""Answers two questions about a set of nodes: how would their upgrade go, and are they clear?

`plan` answers the first, and `blockers` the second. Everything here is pure except `live`, which
reads the cluster for them. Nothing prints or ends the process, so the daemon can call all of it.
"""
