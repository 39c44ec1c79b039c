"""CloudNativePG's real operator, with real PostgreSQL in its pods."""
