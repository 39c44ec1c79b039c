"""The drain controller: it plans for all policies, and carries out each policy's decision."""
