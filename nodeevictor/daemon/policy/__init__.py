"""All that the daemon knows about each DrainPolicy, which the rest reads as a `PolicyView`."""
