"""PodDisruptionBudgets, the second lock: tightened during a drain, and then put back."""
