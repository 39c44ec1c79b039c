"""Real Kafka in the lab's pods."""
