"""The controllers. Each has one job, and none imports another."""
