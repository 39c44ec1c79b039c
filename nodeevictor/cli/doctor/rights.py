"""Checks the daemon's rights, by asking the API server about its account."""

from nodeevictor.cli.doctor.findings import FAIL, OK, SKIP, WARN, Finding, Topic
from nodeevictor.cli.published import Fleet, PolicyView
from nodeevictor.cli.session import Session
from nodeevictor.cluster.installation import NAME
from nodeevictor.cluster.permissions import Right, describe_missing, lacking, needed_rights
from nodeevictor.kube.errors import ApiError
from nodeevictor.model import names

_WATCHED = ("namespaces", "nodes", "persistentvolumeclaims", "persistentvolumes", "pods")
_EVERYWHERE = (
    *(Right(verb, resource) for resource in _WATCHED for verb in ("list", "watch")),
    *(
        Right(verb, resource, "storage.k8s.io")
        for resource in ("csidrivers", "storageclasses")
        for verb in ("list", "watch")
    ),
    Right("patch", "nodes"),
    Right("create", "events"),
    *(Right(verb, "poddisruptionbudgets", "policy") for verb in ("list", "watch")),
    *(Right(verb, "drainpolicies", names.GROUP) for verb in ("list", "watch", "patch")),
    Right("update", "drainpolicies/status", names.GROUP),
    *(Right(verb, "nodedrains", names.GROUP) for verb in ("list", "create", "patch", "delete")),
    Right("patch", "validatingwebhookconfigurations", "admissionregistration.k8s.io", NAME),
)
_found = Topic.RIGHTS.found


async def check(session: Session, fleet: Fleet) -> list[Finding]:
    user = fleet.daemon.note("user")
    # A review needs the user's groups, which are known only for a service account.
    why_not = "the daemon does not run as a service account" if user else "no daemon is known"
    if user.startswith("system:serviceaccount:"):
        try:
            return await _review(session, fleet, user)
        except ApiError as error:
            if error.code != 403:
                raise
            why_not = "you may not create subjectaccessreviews"
    reported = [finding for policy in fleet.policies if (finding := _reported(policy))]
    return reported or [_found(SKIP, f"{why_not}; no policy reports a missing right")]


async def _review(session: Session, fleet: Fleet, user: str) -> list[Finding]:
    findings = []
    if missing := await lacking(session.kube, "", _EVERYWHERE, user):
        message = f"{user} may not {', '.join(map(str, missing))}. Apply this release's roles"
        findings.append(_found(FAIL, message))
    for policy in fleet.policies:
        needed = needed_rights(policy.source.spec)
        if missing := await lacking(session.kube, policy.namespace, needed, user):
            result = WARN if all(right.only_for for right in missing) else FAIL
            text = describe_missing(missing, policy.namespace, user)
            message, _, commands = text.partition("; run: ")
            flags = session.target.command("kubectl").removeprefix("kubectl")
            command = " && ".join(each + flags for each in commands.split(" && "))
            findings.append(_found(result, f"{policy.key}: {message}", command))
    return findings or [_found(OK, "the daemon has every right that its policies need")]


def _reported(policy: PolicyView) -> Finding | None:
    valid = policy.conditions.get("Valid")
    if valid and valid.reason == "MissingRights":
        return _found(FAIL, f"{policy.key}: {valid.message}")
    return None
