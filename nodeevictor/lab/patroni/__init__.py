"""Real Patroni and PostgreSQL, as a StatefulSet in the lab."""

from nodeevictor.lab.patroni.cluster import PatroniCluster
from nodeevictor.lab.patroni.layout import RestSecurity, Style
from nodeevictor.lab.patroni.writer import Writer

__all__ = ["PatroniCluster", "RestSecurity", "Style", "Writer"]
