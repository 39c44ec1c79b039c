"""The admission webhook, which answers evictions."""
