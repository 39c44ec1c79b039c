"""`ceph.conf` for a small, quiet cluster on loopback. Statistics keep Ceph's own pace."""

from collections.abc import Iterable
from pathlib import Path

from nodeevictor.lab.host.addresses import LOOPBACK

_ZONE_TYPE = 9  # in the CRUSH map that Ceph starts with
_SETTINGS = {
    "public_addr": LOOPBACK,
    "ms_bind_msgr1": "false",
    "auth_cluster_required": "none",
    "auth_service_required": "none",
    "auth_client_required": "none",
    "keyring": "/dev/null",
    "run_dir": ".",
    "crash_dir": ".",
    "admin_socket": '""',
    "log_to_file": "false",
    "mon_cluster_log_to_file": "false",
    "ms_async_op_threads": 1,
    "mon_data_avail_crit": 1,
    "mon_client_hunt_interval": 1,
    "mon_osd_down_out_interval": 30,
    "mon_osd_min_in_ratio": 0.3,
    "osd_crush_chooseleaf_type": _ZONE_TYPE,
    "osd_pool_default_pg_autoscale_mode": "off",
    "osd_heartbeat_grace": 60,  # a busy machine is no failure
    "osd_scrub_sleep": 1,  # with the next two, so that a scrub lasts long enough to be seen
    "osd_scrub_chunk_min": 1,
    "osd_scrub_chunk_max": 2,
    "osd_op_num_shards": 1,
    "osd_op_num_threads_per_shard": 2,
    "osd_numa_auto_affinity": "false",
    "osd_class_update_on_start": "false",
    # So that a few megabytes take seconds to copy, and move by backfill as large pools do.
    "osd_recovery_sleep": 0.03,
    "osd_min_pg_log_entries": 10,
    "osd_max_pg_log_entries": 10,
    "osd_pg_log_trim_min": 5,
    "osd_max_backfills": 4,
    "bluestore_block_create": "true",
    "bluestore_block_size": 2**31,  # sparse
    "bluestore_cache_autotune": "false",
    "bluestore_cache_size": 2**25,
    "bluestore_fsck_on_mkfs": "false",
}


def monitor_address(port: int) -> str:
    return f"[v2:{LOOPBACK}:{port}]"


def write_config(path: Path, fsid: str, monitor_ports: Iterable[int]) -> None:
    """Whole or not at all, since pods read it at any moment."""
    monitors = ",".join(map(monitor_address, monitor_ports))
    settings = {"fsid": fsid, "mon_host": monitors, **_SETTINGS}
    builder = path.with_suffix(".draft")
    builder.write_text(
        "[global]\n" + "".join(f"{key} = {each}\n" for key, each in settings.items())
    )
    builder.chmod(0o644)
    builder.replace(path)
