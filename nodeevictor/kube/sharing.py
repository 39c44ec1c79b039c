"""The last step of the cache transform: parts that two cached objects have in common are kept once.

The pods and claims of a StatefulSet are nearly alike, so this halves the memory of the caches.
"""

from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import astuple, replace

T = TypeVar("T")
_COMPOSITE = (Struct, dict, tuple)


def share(new: T, like: object) -> T:
    """Return a value equal to `new`, made of the parts of `like` wherever the two are equal.

    Neither value may be mutated afterwards.
    """
    try:
        return _shared(new, like)  # type: ignore[no-any-return]
    except RecursionError:
        return new


def _shared(new: Any, like: Any) -> Any:
    if type(new) is not type(like):
        return new
    if new == like:
        return like
    if not isinstance(new, _COMPOSITE):
        return new
    if isinstance(new, Struct):
        parts = map(_shared, astuple(new), astuple(like))
        return replace(new, **dict(zip(new.__struct_fields__, parts, strict=True)))
    if isinstance(new, tuple):
        return (*map(_shared, new, like), *new[len(like) :])
    keys = {key: key for key in like}
    return {keys.get(key, key): _shared(value, like.get(key)) for key, value in new.items()}
