"""A FoundationDB in this process, which knows where every copy of every shard is."""
