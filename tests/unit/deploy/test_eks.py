"""The chart's opt-in rights for EKS."""


def test_only_the_value_eks_enabled_lets_the_daemon_evict_everywhere(chart):
    default = chart()
    assert "ClusterRoleBinding/nodeevictor-eks" not in default
    assert "annotations" not in default["ServiceAccount/nodeevictor"]["metadata"]

    irsa = {"eks.amazonaws.com/role-arn": "arn:aws:iam::111122223333:role/nodeevictor"}
    objects = chart(eks={"enabled": True}, serviceAccount={"annotations": irsa})
    assert objects["ServiceAccount/nodeevictor"]["metadata"]["annotations"] == irsa
    binding = objects["ClusterRoleBinding/nodeevictor-eks"]
    assert binding["subjects"] == objects["ClusterRoleBinding/nodeevictor"]["subjects"]
    assert objects[f"ClusterRole/{binding['roleRef']['name']}"]["rules"] == [
        {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]}
    ]
