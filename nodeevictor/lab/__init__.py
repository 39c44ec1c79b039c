"""A rehearsal cluster on loopback. The daemon never imports it."""
