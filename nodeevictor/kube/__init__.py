"""The Kubernetes API: client, watches and exec."""
