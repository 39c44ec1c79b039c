"""`nodeevictor upgrade`: makes a NodeUpgrade, and follows it."""
