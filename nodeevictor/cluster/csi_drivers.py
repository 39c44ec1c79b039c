"""The CSI drivers whose kind of storage is known."""

# These drivers use a node's own disks, even though some attach volumes or write no node affinity.
LOCAL = frozenset(
    {
        "carina.storage.io",
        "direct-csi-min-io",
        "directpv-min-io",
        "disk.hwameistor.io",
        "hostpath.csi.k8s.io",
        "kubevirt.io.hostpath-provisioner",
        "lis.csi.aws.com",
        "local.csi.alibaba.com",
        "local.csi.aliyun.com",
        "local.csi.openebs.io",
        "local.csi.scylladb.com",
        "localdisk.csi.acstor.io",
        "localplugin.csi.alibabacloud.com",
        "lvm.hwameistor.io",
        "pmem-csi.intel.com",
        "rawfile.csi.openebs.io",
        "topolvm.cybozu.com",
        "topolvm.io",
        "zfs.csi.openebs.io",
    }
)

# These drivers keep data on the disks of the cluster's nodes, perhaps in one copy. The value is
# the parameter that counts the copies, where the volume or its class has one.
ON_THE_NODES = {
    "containerstorage.csi.azure.com": "",
    "cstor.csi.openebs.io": "",
    "driver.longhorn.io": "numberOfReplicas",
    "io.openebs.csi-mayastor": "repl",
    "jiva.csi.openebs.io": "",
    "linstor.csi.linbit.com": "",
    "pxd.portworx.com": "repl",
}

# These drivers keep data in a cloud's storage service, on an array or on a file server.
_NETWORK = frozenset(
    {
        "blob.csi.azure.com",
        "block.csi.ibm.com",
        "block.csi.vultr.com",
        "blockvolume.csi.oraclecloud.com",
        "cinder.csi.openstack.org",
        "com.tencent.cloud.csi.cbs",
        "com.tencent.cloud.csi.cfs",
        "csi-isilon.dellemc.com",
        "csi-powermax.dellemc.com",
        "csi-powerstore.dellemc.com",
        "csi-unity.dellemc.com",
        "csi.cloudscale.ch",
        "csi.hetzner.cloud",
        "csi.hpe.com",
        "csi.san.synology.com",
        "csi.scaleway.com",
        "csi.trident.netapp.io",
        "csi.vastdata.com",
        "csi.vsphere.vmware.com",
        "disk.csi.azure.com",
        "diskplugin.csi.alibabacloud.com",
        "dobs.csi.digitalocean.com",
        "ebs.csi.aws.com",
        "ebs.csi.eks.amazonaws.com",
        "efs.csi.aws.com",
        "file.csi.azure.com",
        "filestore.csi.storage.gke.io",
        "fsx.csi.aws.com",
        "infinibox-csi-driver",
        "linodebs.csi.linode.com",
        "nasplugin.csi.alibabacloud.com",
        "nfs.csi.k8s.io",
        "pd.csi.storage.gke.io",
        "pure-csi",
        "smb.csi.k8s.io",
        "vpc.block.csi.ibm.io",
    }
)
# Each installation puts a prefix of its own before these, as Rook does its namespace.
_PREFIXED = (
    ".rbd.csi.ceph.com",
    ".cephfs.csi.ceph.com",
    ".nfs.csi.ceph.com",
    ".manila.csi.openstack.org",
)


def is_network(driver: str) -> bool:
    """Whether this CSI driver is known to keep its data off the cluster's nodes."""
    return driver in _NETWORK or f".{driver}".endswith(_PREFIXED)
