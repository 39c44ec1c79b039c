"""The method Update: the node group's own update, which drains and replaces its nodes."""

from collections.abc import AsyncIterator, Sequence

from nodeevictor.kube.client import Json
from nodeevictor.kube.objects import Node
from nodeevictor.platforms.contract import Update, UpdateOutcome
from nodeevictor.platforms.eks.aws import IN_USE, AwsError, call_aws
from nodeevictor.platforms.eks.common import EksPlatform
from nodeevictor.platforms.eks.groups import request_token


class EksUpdate(EksPlatform):
    """Starts the group's update, never with `force`. EKS has no way to cancel one."""

    async def update(self, attempt: int, known_id: str) -> Update:
        """Start this attempt unless it exists, and return its state."""
        return state_of_update(await self._describe(known_id or await self._start(attempt)))

    async def _blockers_of_method(self, nodes: Sequence[Node]) -> list[str]:
        await anext(self._update_ids(), None)  # raises if the right to follow an update is missing
        return []

    async def _start(self, attempt: int) -> str:
        version = await self._version()
        request = self._naming(self._spec.nodegroup) | {
            "version": version,
            "clientRequestToken": request_token(self.context.uid, f"update/{attempt}"),
        }
        try:
            answer = await call_aws("eks:UpdateNodegroupVersion", request)
        except AwsError as error:
            # EKS forgets a token in time, so the update that is in the way may be this very one.
            if error.code == IN_USE and (running := await self._running_update(version)):
                return running
            raise
        return str(answer["update"]["id"])

    async def _running_update(self, version: str) -> str:
        async for each in self._update_ids():
            update = await self._describe(each)
            is_wanted = {"type": "Version", "value": version} in update.get("params", ())
            if is_wanted and update["status"] == "InProgress":
                return each
        return ""

    async def _update_ids(self) -> AsyncIterator[str]:
        request = {"name": self._spec.cluster, "nodegroupName": self._spec.nodegroup}
        while True:
            page = await call_aws("eks:ListUpdates", request)
            for each in page.get("updateIds", ()):
                yield each
            if not page.get("nextToken"):
                return
            request["nextToken"] = page["nextToken"]

    async def _describe(self, update_id: str) -> Json:
        spec = self._spec
        request = {"name": spec.cluster, "nodegroupName": spec.nodegroup, "updateId": update_id}
        return dict((await call_aws("eks:DescribeUpdate", request))["update"])


def state_of_update(update: Json) -> Update:
    """Return how an update stands. Only one that failed by its drains alone has timed out."""
    status, errors = update["status"], update.get("errors", ())
    if status == "InProgress":
        return Update(update["id"], UpdateOutcome.RUNNING)
    if status == "Successful":
        return Update(update["id"], UpdateOutcome.SUCCEEDED)
    codes = {each.get("errorCode") for each in errors}
    is_late = status == "Failed" and codes == {"PodEvictionFailure"}
    said = "; ".join(f"{each.get('errorCode')}: {each.get('errorMessage')}" for each in errors)
    outcome = UpdateOutcome.TIMED_OUT if is_late else UpdateOutcome.FAILED
    return Update(update["id"], outcome, said or f"the update is {status}")
