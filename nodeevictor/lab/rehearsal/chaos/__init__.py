"""An upgrade of a real database while the daemon, the control plane and the database fail."""
