"""The platforms that add an upgrade's new nodes and remove its old ones."""
