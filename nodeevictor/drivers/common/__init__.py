"""The driver contract, and the parts that drivers share."""
