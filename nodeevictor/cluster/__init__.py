"""The cluster-wide caches, and what Kubernetes objects mean for a drain."""
