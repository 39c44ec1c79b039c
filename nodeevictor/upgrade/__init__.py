"""What can be said of an upgrade of many nodes. Pure."""
