"""FoundationDB under fdb-kubernetes-operator."""
