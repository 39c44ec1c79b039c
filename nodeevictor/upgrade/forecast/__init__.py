"""Runs the planner against simulated databases, to see how an upgrade would go."""
