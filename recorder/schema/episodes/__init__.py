"""What is known about an episode: the recorder's record, and the user's label."""

from typing import Any, Literal

import msgspec
from msgspec import UNSET

from recorder.schema.episodes.labels import CORRECTIONS, Edits, Label, Outcome, label_of
from recorder.schema.words import tidy

Status = Literal["recording", "complete", "faulted", "interrupted"]
MAX_METADATA_BYTES = 32_000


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
    sealed: Edits | None = None  # its label's edits as it ended; None while recording, and in format 1

    def __post_init__(self) -> None:
        for name, table in (("rig.devices", self.settings), ("devices", self.devices)):
            if not isinstance(table, dict) or not all(isinstance(each, dict) for each in table.values()):
                raise ValueError(f"{name} must hold an object for each device")
        if self.steps < 0:
            raise ValueError("steps must be 0 or more")

    @property
    def settings(self) -> dict[str, Any]:
        """By device, its keys in the rig file. `devices` has what their drivers said."""
        return self.rig.get("devices", {})


class Episode(EpisodeRecord, frozen=True, kw_only=True):
    """A record joined with its label. If either is unreadable, `damage` says why, and it is excluded."""

    outcome: Outcome | None = None
    excluded: bool = False
    marks: list[int] | None = None  # None unless they have been corrected
    corrected: list[str] = []  # the fields in which the label overrules the recording
    edits: Edits = ()  # the label's whole history, oldest first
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


def joined(record: EpisodeRecord, edits: Edits, damage: str = "") -> Episode:
    label = label_of(edits, record.steps)
    corrections = {name: value for name in CORRECTIONS if (value := getattr(label, name)) is not UNSET}
    return Episode(
        **with_tidy_names(msgspec.structs.asdict(record) | corrections),
        outcome=label.outcome,
        excluded=label.excluded or bool(damage),
        corrected=list(corrections),
        edits=edits,
        damage=damage,
    )
