"""PostgreSQL under Patroni, read through each member's own REST API."""
