"""The form of what `-o` prints."""

import msgspec


class Data(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """Times are RFC 3339, and what is not known is null."""
