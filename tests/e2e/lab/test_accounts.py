"""The stand-ins call the API server under the names of what they stand for."""

from nodeevictor.kube.resources import Resource

REVIEWS = Resource("authentication.k8s.io/v1", "selfsubjectreviews")
LONG = "x" * 60  # with its prefix, more than a certificate's name can hold


async def seen_as(kube):
    user = (await kube.create(REVIEWS.path(), {}))["status"]["userInfo"]
    return user["username"], set(user["groups"])


async def test_a_kubelet_and_an_account_have_their_names_and_groups(lab):
    name, groups = await seen_as(await lab.accounts.kubelet(LONG))
    assert (name, "system:nodes" in groups) == (f"system:node:{LONG}", True)
    name, groups = await seen_as(await lab.accounts.service_account("db", LONG))
    assert name == f"system:serviceaccount:db:{LONG}"
    assert "system:serviceaccounts:db" in groups
