"""Labs that run at once."""

import contextlib
import ipaddress

from nodeevictor.lab.host.addresses import Addresses


def test_labs_share_no_address_and_no_port():
    with contextlib.ExitStack() as stack:
        labs = [stack.enter_context(contextlib.closing(Addresses())) for _ in range(30)]
        ips = [lab.next_pod_ip() for lab in labs for _ in range(300)]
        ports = [lab.take_port() for lab in labs for _ in range(5)]
    assert len(set(ips)) == len(ips)
    assert len(set(ports)) == len(ports)
    assert all(ipaddress.ip_address(ip).is_loopback for ip in ips)
