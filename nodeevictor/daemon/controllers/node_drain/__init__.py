"""Reports on each drain, as NodeDrain objects and as metrics. No decision reads a report."""
