"""The running process: the loop, the webhook, budgets, certificates and status."""
