"""A drain while the API server restarts."""


async def test_a_drain_finishes_across_a_restart_of_the_api_server(env, lab, pods):
    await env.guard()
    await env.annotate_node(pods[0].node_name, "paused", "true")
    await env.request(pods[0])
    await env.wait_reason(pods[0].node_name, "Paused")
    await lab.compact_etcd()
    await lab.restart_api_server()
    await env.annotate_node(pods[0].node_name, "paused", None)
    await env.wait_gone(pods[0], 120)
    await env.wait_clean({}, timeout=120)
