"""Real FoundationDB servers under the stand-in operator or the real one."""
