"""Serves AWS operations. Their routes, requests, answers and errors follow botocore's models."""

import enum
import json
import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self
from xml.sax.saxutils import escape

from aiohttp import web
from botocore.loaders import Loader
from botocore.model import OperationModel, ServiceModel
from botocore.validate import ParamValidator

from nodeevictor.kube.client import Json
from nodeevictor.lab.errors import LabError
from nodeevictor.lab.host.addresses import LOOPBACK

REGION = "us-east-1"
Operation = Callable[[Json], Json]
_KEY = "lab-dummy-key"
# Any operation can give these, so no model lists them.
_COMMON_ERRORS = {"AccessDeniedException": 403, "ThrottlingException": 429, "InternalFailure": 500}


class Fault(enum.StrEnum):
    THROTTLE = "throttleAws"
    LOST_ANSWER = "loseAwsAnswer"  # the operation is carried out, and the connection breaks
    DENY = "denyAws"


class RefusalError(Exception):
    """An error that an operation answers with."""

    def __init__(self, code: str, message: str):
        super().__init__(message)
        self.code = code


class Front:
    """`operations` are by IAM's names, such as `eks:DescribeCluster`."""

    def __init__(self, operations: Mapping[str, Operation]):
        self.calls: list[tuple[str, Json]] = []
        """The operations that were carried out or refused, past any fault, with their requests."""
        self.struck: Counter[Fault] = Counter()
        self.on_fault: Callable[[Fault, str], None] = lambda *_: None
        self._operations = operations
        self._faults: defaultdict[str, deque[Fault]] = defaultdict(deque)
        self._mistakes: list[str] = []

    async def __aenter__(self) -> Self:
        application, loader = web.Application(), Loader(include_default_search_paths=False)
        loader.search_paths.append(Loader.BUILTIN_DATA_PATH)  # and none of the user's models
        for action, operation in self._operations.items():
            service, name = action.split(":")
            description = loader.load_service_model(service, "service-2")
            model = ServiceModel(description, service).operation_model(name)
            method, path = model.http["method"], model.http["requestUri"]
            application.router.add_route(method, path, partial(self._serve, model, operation))
        self._runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, 0).start()
        self.url = f"http://{LOOPBACK}:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        if self._mistakes:
            raise LabError(f"the lab's AWS broke botocore's model: {self._mistakes[0]}")

    @property
    def environment(self) -> dict[str, str]:
        """Points botocore here, and away from the user's files and any metadata address."""
        return {
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": "lab-dummy-secret",
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "no_proxy": "*",
        }

    def inject(self, fault: Fault, operation: str, times: int = 1) -> None:
        """The next tries of an operation, such as `CreateNodegroup`, meet this fault."""
        self._faults[operation].extend([fault] * times)

    def requests(self, operation: str) -> list[Json]:
        return [request for name, request in self.calls if name == operation]

    async def _serve(
        self, model: OperationModel, operation: Operation, request: web.Request
    ) -> web.Response:
        queue = self._faults[model.name]
        if fault := queue.popleft() if queue else None:
            self.struck[fault] += 1
            self.on_fault(fault, model.name)
        try:
            is_signed = f"Credential={_KEY}/" in request.headers.get("Authorization", "")
            if fault is Fault.DENY or not is_signed:
                raise RefusalError("AccessDeniedException", f"not authorized to {model.name}")
            if fault is Fault.THROTTLE:
                raise RefusalError("ThrottlingException", "Rate exceeded")
            given = await _read(model, request)
            if problem := _problem(given, model.input_shape):
                raise RefusalError(_invalid(model), problem)
            self.calls.append((model.name, given))
            response = self._answer(model, operation(given))
        except RefusalError as refusal:
            response = self._error(model, refusal)
        if fault is Fault.LOST_ANSWER and request.transport:
            request.transport.abort()
        return response

    def _answer(self, model: OperationModel, answer: Json) -> web.Response:
        if problem := _problem(answer, model.output_shape):
            self._mistakes.append(f"{model.name} answered wrongly: {problem}")
            raise RefusalError("InternalFailure", problem)
        if _is_query(model):
            return _xml({f"{model.name}Response": {f"{model.name}Result": answer}})
        return web.json_response(answer)

    def _error(self, model: OperationModel, refusal: RefusalError) -> web.Response:
        shapes: list[Any] = list(model.error_shapes)
        statuses = {e.error_code: e.metadata["error"]["httpStatusCode"] for e in shapes}
        status = (_COMMON_ERRORS | {_invalid(model): 400} | statuses).get(refusal.code)
        if status is None:
            self._mistakes.append(f"{model.name} has no error {refusal.code}")
            return self._error(model, RefusalError("InternalFailure", str(refusal)))
        if _is_query(model):
            error = {"Code": refusal.code, "Message": str(refusal)}
            return _xml({"ErrorResponse": {"Error": error}}, status)
        headers = {"x-amzn-ErrorType": refusal.code}
        return web.json_response({"message": str(refusal)}, status=status, headers=headers)


def _is_query(model: OperationModel) -> bool:
    """Auto Scaling takes forms and answers in XML, and EKS speaks JSON."""
    return bool(model.service_model.protocol == "query")


def _invalid(model: OperationModel) -> str:
    return "ValidationError" if _is_query(model) else "InvalidParameterException"


async def _read(model: OperationModel, request: web.Request) -> Json:
    """The request, as its caller gave it to botocore."""
    given: Json = {}
    if _is_query(model):
        form = dict(await request.post())
        if (form.pop("Action", None), form.pop("Version", None)) != (
            model.name,
            model.service_model.api_version,
        ):
            raise RefusalError(_invalid(model), f"the lab serves only {model.name} here")
        for key, value in form.items():
            name, is_list, _ = key.partition(".member.")
            given[name] = [*given.get(name, ()), value] if is_list else value
        return given
    try:
        given |= json.loads(await request.read() or b"{}")
    except (ValueError, TypeError):
        raise RefusalError(_invalid(model), "the body is no JSON object") from None
    places = {"uri": request.match_info, "querystring": request.query}
    shape: Any = model.input_shape
    for name, member in shape.members.items():
        place = places.get(member.serialization.get("location"), {})
        if text := place.get(member.serialization.get("name")):
            given[name] = int(text) if member.type_name == "integer" and text.isdigit() else text
    return given


def _problem(value: Json, shape: Any) -> str:
    report = ParamValidator().validate(value, shape)
    return str(report.generate_report()) if report.has_errors() else _beyond_types(value, shape)


def _beyond_types(value: Any, shape: Any) -> str:
    """Enums and upper limits, which botocore leaves to the server."""
    limits = shape.metadata
    if value not in limits.get("enum", [value]):
        return f"{value!r} is no {shape.name}"
    if "max" in limits and (value if isinstance(value, int) else len(value)) > limits["max"]:
        return f"a {shape.name} may be at most {limits['max']}"
    parts = []
    if shape.type_name == "structure":
        parts = [(each, shape.members[key]) for key, each in value.items()]
    elif shape.type_name == "list":
        parts = [(each, shape.member) for each in value]
    elif shape.type_name == "map":
        parts = [(key, shape.key) for key in value] + [(v, shape.value) for v in value.values()]
    return next(filter(None, (_beyond_types(*part) for part in parts)), "")


def _xml(document: Json, status: int = 200) -> web.Response:
    def render(value: object) -> str:
        if isinstance(value, dict):
            return "".join(f"<{key}>{render(each)}</{key}>" for key, each in value.items())
        if isinstance(value, list):
            return "".join(render({"member": each}) for each in value)
        return json.dumps(value) if isinstance(value, bool) else escape(str(value))

    return web.Response(text=render(document), status=status, content_type="text/xml")
