"""Evacuating a real Patroni member, in a cluster where nothing else frees claims."""

from nodeevictor.kube.resources import CLAIMS
from nodeevictor.lab.objects import Object
from nodeevictor.lab.patroni import PatroniCluster
from nodeevictor.model import names
from tests.scenarios.drainers import support


async def test_evacuate_moves_the_leader_once_the_policy_lets_its_claim_go(lab, env, group):
    lab.cleaner.frees_claims = False
    cluster = PatroniCluster(lab, "db", env.namespace)
    await cluster.start()
    members = cluster.members()
    leader = members.pop(await cluster.leader())
    node = leader.node_name
    claim_path = CLAIMS.path(env.namespace, f"data-{leader.name}")
    claim = await lab.kube.get(claim_path, Object)
    policy = {"patroni": {"cluster": "db"}, "settle": "1s"}
    await env.guard(**policy)

    await env.annotate_node(node, "evacuate", "true")
    assert (await env.wait_reason(node, "ClaimKept"))["phase"] == "Blocked"
    await env.apply_policy(**policy, deleteClaims=True)
    assert (await env.wait_reason(node, "NoRoom"))["phase"] == "Blocked"
    assert await env.is_untouched(leader)

    async with cluster.writer() as writer:
        spare = await group.add(group.nodes[node])
        await env.wait_event("ZoneClosed", "DrainPolicy", "db")
        await cluster.wait_healthy()
        loss = await writer.read_back()

    assert (loss.rows, bool(writer.acknowledged)) == (0, True)
    assert (await env.pod(leader.name)).node_name == spare
    assert (await lab.kube.get(claim_path, Object)).uid != claim.uid
    assert await env.is_untouched(*members.values())
    assert (await env.wait_reason(node, "Released"))["phase"] == "Released"
    assert await support.taints_of(lab, node) == {names.EMPTYING_TAINT}
    await env.annotate_node(node, "evacuate", None)
    await support.wait_taints(lab, node)
