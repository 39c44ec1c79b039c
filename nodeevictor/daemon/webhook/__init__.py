"""The webhook's keys and its entry in the registration, which several parts read."""
