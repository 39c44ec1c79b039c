"""Real FoundationDB servers under the stand-in kubelet and operator."""
