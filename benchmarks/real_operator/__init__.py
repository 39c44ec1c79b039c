"""Real FoundationDB under its real operator, guarded by this code and by the last release."""
