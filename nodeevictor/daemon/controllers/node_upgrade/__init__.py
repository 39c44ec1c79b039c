"""The controller of NodeUpgrades. It decides which nodes go when, and never that data is safe."""
