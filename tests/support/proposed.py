"""Guards a database with the policy that `init` prints for it."""

import yaml

from tests.support.user import User


async def guard_as_proposed(env, *, rebuild=False):
    """With `rebuild`, takes up the strategy that `init` offers in a comment for local disks."""
    text = await User(env.lab.kubeconfig).out("init", "-n", env.namespace)
    policy = yaml.safe_load(text.replace("# strategy:", "strategy:") if rebuild else text)
    await env.lab.apply(policy)
    await env.wait_guarded(policy["metadata"]["name"])
