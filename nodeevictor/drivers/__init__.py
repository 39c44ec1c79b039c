"""One package for each database: read it, judge the reading, and carry out an action."""
