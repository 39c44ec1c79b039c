"""Real Cassandra in the lab's pods, under a stand-in for cass-operator."""
