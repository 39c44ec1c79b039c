"""Version 1 of the protocol. It is public, and its JSON Schema is generated from these types.

An unknown field is an error, because a misspelt `problem` or `final` must not pass for its absence.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from nodeevictor.model.drain_state import Strategy

VERSION = 1
STATE_PATH = f"/nodeevictor/v{VERSION}/state"
PREPARE_PATH = f"/nodeevictor/v{VERSION}/prepare"
FINISH_PATH = f"/nodeevictor/v{VERSION}/finish"
MOST_MEMBERS = 256

_NAME = Meta(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)
_ID = Meta(pattern=r"^[-A-Za-z0-9_.:@]+$", max_length=300)
_BYTES = Meta(ge=0, le=2**62)

Version = Annotated[Literal[1], Meta(description="The version of the protocol.")]
Name = Annotated[str, _NAME]
Id = Annotated[str, _ID]
Bytes = Annotated[int, _BYTES]


class Message(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """The base of every message in the protocol. An unknown field is an error."""


class Member(Message, frozen=True, kw_only=True):
    """One member, as the database sees it."""

    name: Annotated[Name, Meta(description="The name of its pod.")]
    state: Annotated[
        Literal["Up", "Down", "Retired"],
        Meta(
            description="Up: it serves, has caught up and reaches its peers. Retired: it holds "
            "nothing that the database needs, and is given nothing. Down: anything else."
        ),
    ]
    detail: Annotated[str, Meta(description="Why it is not Up, for people.")] = ""
    data_bytes: Annotated[Bytes | None, Meta(description="How much it holds, for estimates.")] = (
        None
    )
    pod_uid: Annotated[
        Id | None,
        Meta(description="The UID of the pod that was seen Up. Needed if isMember is false."),
    ] = None
    zone: Annotated[
        Id | None, Meta(description="The database's own fault domain for it, even while Down.")
    ] = None


class Move(Message, frozen=True, kw_only=True):
    """Something that is set in the database so that a member can leave, whoever set it."""

    id: Annotated[Id, Meta(description="As given to prepare. Make one up for anyone else's.")]
    member: Annotated[Name, Meta(description="The member that leaves.")]
    strategy: Annotated[Strategy, Meta(description="How it leaves.")]
    ready: Annotated[
        bool, Meta(description="Its pod may go now. For an Exclusion, the member is Retired.")
    ]
    detail: Annotated[str, Meta(description="Why it is not ready, for people.")] = ""
    final: Annotated[bool, Meta(description="This Exclusion can no longer be undone.")] = False
    bytes_left: Annotated[Bytes | None, Meta(description="What an Exclusion has yet to copy.")] = (
        None
    )


class State(Message, frozen=True, kw_only=True):
    """The answer to GET state: the whole database, as this member sees it."""

    version: Version
    nonce: Annotated[str, Meta(description="The request's query parameter `nonce`.")]
    pod: Annotated[Name, Meta(description="The name of the pod that answers.")]
    pod_uid: Annotated[Id, Meta(description="Its metadata.uid, from the downward API.")]
    age_seconds: Annotated[
        float,
        Meta(
            ge=0,
            description="How long before the request the database was asked. 0 if it was asked "
            "for this request.",
        ),
    ]
    database: Annotated[
        Id, Meta(description="The database's own ID, which an empty new one would not share.")
    ]
    strategies: Annotated[
        tuple[Strategy, ...], Meta(min_length=1, max_length=3, description="What prepare accepts.")
    ]
    max_down: Annotated[
        int,
        Meta(
            ge=0,
            le=MOST_MEMBERS,
            description="How many of the members that are not Retired, whichever they are, may be "
            "down or lost at once with no loss of data or service.",
        ),
    ]
    members: Annotated[
        tuple[Member, ...],
        Meta(min_length=1, max_length=MOST_MEMBERS, description="Every member, this one too."),
    ]
    moves: Annotated[
        tuple[Move, ...],
        Meta(max_length=MOST_MEMBERS, description="Every move that is set in the database."),
    ]
    leader: Annotated[
        Name | None, Meta(description="The leader, if the database has just one.")
    ] = None
    min_members: Annotated[
        Annotated[int, Meta(ge=1, le=MOST_MEMBERS)] | None,
        Meta(description="The fewest members that can hold all the data. Needed with Exclusion."),
    ] = None
    problem: Annotated[
        str, Meta(description="If not empty, why no further member should go now, for people.")
    ] = ""
    is_member: Annotated[
        bool, Meta(description="False if the pod that answers is one of a Service, and no sidecar.")
    ] = True
    can_lose_zone: Annotated[
        bool,
        Meta(
            description="All the members of any one zone may be down or lost at once, whatever "
            "maxDown says, while no other member is."
        ),
    ] = False

    def member(self, name: str) -> Member | None:
        """Return the listed member of this name, if any."""
        return next((each for each in self.members if each.name == name), None)

    def move(self, move_id: str) -> Move | None:
        """Return the listed move with this ID, if any."""
        return next((each for each in self.moves if each.id == move_id), None)

    def calls_up(self, name: str) -> bool:
        """Whether this answer lists the named member as Up."""
        member = self.member(name)
        return member is not None and member.state == "Up"

    @property
    def is_up(self) -> bool:
        """Whether the pod that answered lists itself as Up, or is no member."""
        return not self.is_member or self.calls_up(self.pod)


class Finish(Message, frozen=True, kw_only=True):
    """The body of POST finish: clear this move and no other. An unknown one is a success."""

    version: Version
    pod_uid: Annotated[Id, Meta(description="The pod that this is for. Any other must refuse.")]
    id: Annotated[Id, Meta(description="Names the move. It is never used for another.")]
    member: Annotated[Name, Meta(description="The member that leaves.")]
    strategy: Annotated[Strategy, Meta(description="How it leaves.")]


class Prepare(Finish, frozen=True, kw_only=True):
    """The body of POST prepare: set this move if it is not set, and take it further."""

    successors: Annotated[
        tuple[Name, ...],
        Meta(description="Members that are Up and stay, the best place for leadership first."),
    ]
    ttl_seconds: Annotated[
        int | None,
        Meta(description="The move should lapse unless prepared again this soon. Null is never."),
    ]


class Refusal(Message, frozen=True, kw_only=True):
    """The body of any answer but 200."""

    version: Version
    error: Annotated[str, Meta(description="The cause, for people.")]
