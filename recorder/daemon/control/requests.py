"""The control socket's requests, each a struct of its own. docs/control.md describes the socket."""

from typing import Annotated, Any, Literal, Union

import msgspec

from recorder.schema.episodes import MAX_METADATA_BYTES
from recorder.schema.episodes.labels import Outcome, Text
from recorder.schema.prompts import Act, Prompt

Deflection = Annotated[float, msgspec.Meta(ge=-1, le=1)]
Instant = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_TO_ARMS = "disable home clutch zero"
_WITH_NO_KEYS = "status describe facts shutdown reset hand_back"


class Request(msgspec.Struct, tag_field="command", tag=str.lower, kw_only=True, forbid_unknown_fields=True):
    """The base of every request. On the socket, its key `command` says which one it is."""

    expires_ns: Instant | None = None  # on the monotonic clock; after it the request is refused

    @property
    def command(self) -> str:
        return str(self.__struct_config__.tag)


class Set(Request):
    task: Text | None = None
    operator: Text | None = None
    episode: Text | None = None  # this one gets them too, if it is running or has just ended


class Start(Request):
    task: Text | None = None
    operator: Text | None = None
    rewards: bool = False
    by_client: bool = False  # the episode ends if the caller's process does
    policy: Text | None = None  # a program drives, so there is no operator; "" if it has no name
    metadata: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if len(msgspec.json.encode(self.metadata)) > MAX_METADATA_BYTES:
            raise ValueError(f"metadata is over {MAX_METADATA_BYTES:,} bytes of JSON")


class Stop(Request):
    outcome: Outcome | None = None
    episode: Text | None = None  # refuse unless this one is running
    at_ns: Instant | None = None  # of the last step to keep
    terminated: bool | None = None
    interrupted: bool = False
    reason: Text | None = None  # why it is interrupted
    cause: Literal["", "policy_server"] = ""


class Annotate(Request):
    """A policy's runner says what it has had to do so far. The reply is whether the episode still runs."""

    episode: Text
    counts: dict[
        Literal["approached", "bad_actions", "gripper_overshoots", "late_replies", "ran_dry"],
        Annotated[int, msgspec.Meta(ge=0)],
    ] = {}
    warnings: Annotated[list[Text], msgspec.Meta(max_length=64)] = []
    withheld: Annotated[list[Text], msgspec.Meta(max_length=64)] = []  # stored, and shown to nobody


class Evaluate(Request):
    """A runner begins an evaluation. The recorder is in `path` until that is over or the runner has ended."""

    run: int  # by which its later requests name it
    path: Text
    home: Text
    task: Text
    total: int
    trial: int
    done: int
    seconds: float
    attended: bool  # whether it waits for the operator


class Attend(Request):
    """The runner says where it stands. The reply has the operator's answer, if there is one yet."""

    run: int
    prompt: Prompt
    act: Act | None = None  # an answer from the runner's own terminal


class Conclude(Request):
    """The runner has finished or, with no table, given up. The reply waits until the recorder is back."""

    run: int
    table: Annotated[list[list[Text]], msgspec.Meta(max_length=32)] = []
    remarks: Annotated[list[Text], msgspec.Meta(max_length=128)] = []


class Trial(Request):
    """The operator's word in an evaluation."""

    act: Act
    prompt: int | None = None  # refuse unless the evaluation is still at this one


class Mark(Request):
    episode: Text | None = None  # refuse unless this one is running


class Discard(Request):
    episode: Text | None = None  # this one or none


class Undo(Request):
    episode: Text | None = None


class Open(Request):
    path: Text
    task: Text | None = None
    new: bool = False  # even where a disk seems not to be mounted


class Prune(Request):
    path: Text  # refuse unless this is the dataset that is open
    episodes: list[str] = []
    trashed: list[str] = []
    order: Text = ""  # the same in each part of a prune that is too long for one message
    first: int = 0  # how many ids the earlier parts had
    total: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)] = 0  # of the ids in all its parts
    seen: Text | None = None  # the labels that the episodes were chosen by


class Reward(Request):
    reward: Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)] = 0.0
    episode: Text | None = None
    at_ns: Instant | None = None  # of the step that is rewarded


class Relabel(Request, tag="label"):
    episode: Text | None = None
    outcome: Outcome | None = None


class ToArms(Request):
    """An order to every arm, or to one."""

    arm: Text | None = None  # only this one


class Enable(ToArms):
    move_gripper: bool = False  # the operator agrees that a gripper opens and closes, if it must to activate


class Jog(Request):
    axes: Annotated[tuple[Deflection, ...], msgspec.Meta(min_length=6, max_length=6)] = (0.0,) * 6
    actions: tuple[Literal["gripper", "slow"], ...] = ()


_WITH_KEYS = (
    Set, Start, Stop, Annotate, Mark, Discard, Undo, Open, Prune, Reward, Relabel, Enable, Jog,
    Evaluate, Attend, Conclude, Trial,
)  # fmt: skip
REQUESTS: dict[str, Any] = {
    **{str(kind.__struct_config__.tag): kind for kind in _WITH_KEYS},
    **{name: msgspec.defstruct(name, [], bases=(Request,)) for name in _WITH_NO_KEYS.split()},
    **{name: msgspec.defstruct(name, [], bases=(ToArms,)) for name in _TO_ARMS.split()},
}
_ANY_REQUEST: Any = Union[tuple(REQUESTS.values())]  # noqa: UP007


class BadStop(ValueError):
    """A `disable` that cannot be read. Whatever its caller meant, they did not want motion to go on."""


def parse_request(packet: bytes) -> Request:
    given = msgspec.json.decode(packet, type=dict[str, Any])
    try:
        return msgspec.convert(given, _ANY_REQUEST)
    except msgspec.ValidationError as error:
        if given.get("command") == "disable":
            raise BadStop(f"{error}. Every arm was told to stop.") from error
        raise
