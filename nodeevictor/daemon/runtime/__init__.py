"""The process itself: its ports, its health, and which replica leads."""
