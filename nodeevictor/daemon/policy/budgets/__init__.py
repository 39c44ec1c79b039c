"""PodDisruptionBudgets (PDBs), which refuse evictions even if the webhook is bypassed."""
