"""The permissions that the Ceph driver needs, and the commands that it runs."""

from nodeevictor.drivers.ceph.cli import OPERATOR, TOOLBOX
from nodeevictor.drivers.common.exec_commands import MatchingArguments
from nodeevictor.drivers.common.rbac import EXEC, LIST_DEPLOYMENTS, Permissions

PERMISSIONS = Permissions(
    role=(EXEC,),
    role_needed_where="there is a Ceph cluster",
    to_read=lambda _: (LIST_DEPLOYMENTS, EXEC),
    operator_deletes_claims=True,
)
CEPH_COMMANDS = MatchingArguments(
    "its own ceph commands in Rook's",
    (TOOLBOX, OPERATOR),
    (
        "timeout [0-9]+ ceph (",
        "osd dump|osd crush dump|quorum_status|pg dump osds pgs_brief|",
        "osd (ok-to-stop|safe-to-destroy)( [0-9]+)+|osd (un)?set-group noout( osd[.][0-9]+)+|",
        "osd crush reweight osd[.][0-9]+ [0-9.]+",
        ") --format=json( --(conf|keyring)=/var/lib/rook/[-a-z0-9]+/[-a-z0-9.]+)*",
    ),
)
