"""What is known about an episode: the recorder's record, and the user's label."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from recorder.schema.words import tidy

Status = Literal["recording", "complete", "faulted", "interrupted"]
Outcome = Literal["success", "failure"]
MAX_MARKS, MAX_METADATA_BYTES = 1000, 32_000
Text = Annotated[str, Meta(max_length=4000)]
StageNames = Annotated[list[Annotated[str, Meta(max_length=200)]], Meta(max_length=100)]
Marks = Annotated[list[Annotated[int, Meta(ge=0, le=2**40)]], Meta(max_length=MAX_MARKS)]
CORRECTIONS = ("task", "operator", "stages", "marks")  # what a label may say in place of the recording


class EpisodeRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What the recorder knows about an episode, as stored in `episodes/<id>.json`."""

    id: str
    status: Status
    task: str | None = ""
    operator: str | None = ""
    stages: list[str] = []  # the name of stage 0, of stage 1, and so on
    started_unix_s: float
    steps: int = 0
    reason: str = ""
    cause: str = ""  # as a code, if it was cut short by "latched", "disabled" or "policy_server"
    policy: str = ""  # the name that the policy was run under
    metadata: dict[str, Any] = {}  # a client's own
    control_steps: dict[str, int] = {}  # by controller, the steps on which it had an arm
    takeovers: int | None = None  # how often a person took an arm from a client; None if not recorded
    sync_s: dict[str, float] = {}  # by follower: how far its exposures were from its master's
    ending: Literal["terminated", "truncated"] = "truncated"
    has_rewards: bool = False
    counts: dict[str, Any] = {}
    warnings: list[str] = []
    absent: list[str] = []
    checksums: dict[str, int] = {}  # by array: the CRC-32 of its steps' CRC-32s
    rig: dict[str, Any] = {}
    devices: dict[str, Any] = {}
    software_version: str = ""

    def __post_init__(self) -> None:
        for name, table in (("rig.devices", self.rig.get("devices", {})), ("devices", self.devices)):
            if not isinstance(table, dict) or not all(isinstance(each, dict) for each in table.values()):
                raise ValueError(f"{name} must hold an object for each device")
        if self.steps < 0:
            raise ValueError("steps must be 0 or more")


class Label(msgspec.Struct, frozen=True):
    """What the user says about an episode, as stored in `labels/<id>.json`. No file means these defaults."""

    outcome: Outcome | None = None
    excluded: bool = False
    task: Text | UnsetType = UNSET
    operator: Text | UnsetType = UNSET
    stages: StageNames | UnsetType = UNSET
    marks: Marks | UnsetType = UNSET  # the steps at which stage 1, stage 2 and so on begin

    def __post_init__(self) -> None:
        if self.marks is not UNSET and list(self.marks) != sorted(self.marks):
            raise ValueError("marks must be in rising order")


class Episode(EpisodeRecord, frozen=True, kw_only=True):
    """A record joined with its label. If either is unreadable, `damage` says why, and it is excluded."""

    outcome: Outcome | None = None
    excluded: bool = False
    marks: list[int] | None = None  # None unless they have been corrected
    corrected: list[str] = []  # the fields in which the label overrules the recording
    damage: str = ""

    def label(self) -> Label:
        corrections = {name: getattr(self, name) for name in self.corrected}
        return Label(self.outcome, self.excluded, **corrections)


def with_tidy_names(fields: dict[str, Any]) -> dict[str, Any]:
    """For what is stored, and for what is read, since earlier releases kept each name as it was typed."""

    def tidied(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [tidied(each) for each in value]
        return tidy(value) if isinstance(value, str) else value

    return fields | {name: tidied(fields[name]) for name in ("task", "operator", "stages") if name in fields}


def joined(record: dict[str, Any], label: Label) -> Episode:
    corrections = {name: value for name in CORRECTIONS if (value := getattr(label, name)) is not UNSET}
    fields = with_tidy_names(record | corrections)
    return Episode(**fields, outcome=label.outcome, excluded=label.excluded, corrected=list(corrections))
