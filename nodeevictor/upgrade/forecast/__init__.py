"""How an upgrade would go, for `plan`. The daemon never imports it."""
