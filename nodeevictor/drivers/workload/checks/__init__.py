"""The checks that a workload policy can require beside its pods' readiness."""
