"""Faults that leave every process reporting, each as an edit of a world."""

from tests.drivers.foundationdb.driver.world import GIB

TROUBLE = {
    "a recovery under way": lambda w: w.state["recovery_state"].update(name="accepting_commits"),
    "two generations": lambda w: w.state["recovery_state"].update(active_generations=2),
    "data lag": lambda w: w.state["qos"]["worst_data_lag_storage_server"].update(seconds=61),
    "a long queue": lambda w: w.state["qos"].update(worst_queue_bytes_log_server=GIB),
    "a missing log": lambda w: w.state["logs"][0].update(log_fault_tolerance=0),
    "a missing satellite log": lambda w: w.state["logs"][0].update(
        satellite_log_replication_factor=2, satellite_log_fault_tolerance=0
    ),
    "a silent coordinator": lambda w: w.status["client"]["coordinators"]["coordinators"][0].update(
        reachable=False
    ),
    "an incomplete status": lambda w: w.state.update(messages=[{"name": "status_incomplete"}]),
    "no data distribution": lambda w: w.state.update(data_distribution_disabled=True),
    "a region with no tracker": lambda w: w.state["configuration"].update(usable_regions=2),
    "too few copies for triple": lambda w: w.state["configuration"].update(
        redundancy_mode="triple"
    ),
    "healing with no exclusion": lambda w: w.set_copies(2, healthy=False),
    "an upgrade": lambda w: w.spec.update(version="7.4.5"),
    "a rolling update": lambda w: w.entries["log-3"].update(
        processGroupConditions=[{"type": "IncorrectPodSpec"}]
    ),
}
