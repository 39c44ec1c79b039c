"""Keeps placeholder pods, which make an autoscaler add the nodes that an upgrade lacks."""
