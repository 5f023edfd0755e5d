"""What one layout's folder holds of an episode: its manifest, and the edits of its label."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from recorder.archive import format_1
from recorder.archive.format import Manifest, edit_id_in, edit_names, manifest_name
from recorder.archive.read.layouts import ArchivedLayout
from recorder.schema.episodes.labels import Edit, Edits, Label, union
from recorder.store.read.checks import Damaged

_RESTORE = "Restore it from a backup, or delete it and give the label again."


@dataclass
class Entry:
    """`names` is from a listing. The rest is filled in by `read`."""

    layout: ArchivedLayout
    id: str
    names: dict[str, str]  # from the layout's folder, each with its stamp
    manifest: Manifest | None = None
    damage: Damaged | None = None  # of the manifest
    edits: Edits = ()
    sound: set[str] = field(default_factory=set)  # the names of the edits' copies that were read
    unsound: dict[str, str] = field(default_factory=dict)  # by name, why
    lost: list[str] = field(default_factory=list)  # about each edit of which no copy can be read

    @property
    def has_episode(self) -> bool:
        return manifest_name(self.id) in self.names

    def read(self, *, every_copy: bool = False) -> "Entry":
        try:
            self.manifest = self.layout.manifest(self.id) if self.has_episode else None
        except Damaged as error:
            self.damage = error
        edits, changes = list(self.manifest.record.sealed or () if self.manifest else ()), []
        for edit_id in sorted(set(filter(None, map(edit_id_in, self.names)))):
            edits += self._read_edit(edit_id, every_copy)
        for name in (
            name for name in self.names if format_1.NUMBERED.fullmatch(name.partition(f"/{self.id}/")[2])
        ):
            try:
                changes.append(self.layout.read_checked(name, format_1.Change))
            except ValueError as error:
                self.lost.append(f"{self.layout.location}/{name} is damaged ({error}). {_RESTORE}")
        first = self.manifest.label if self.manifest else Label()
        self.edits = union(edits, format_1.edits_of_changes(first, changes) if changes else ())
        return self

    def _read_edit(self, edit_id: str, every_copy: bool) -> list[Edit]:
        found, names = list[Edit](), edit_names(self.id, edit_id)
        for name in names:
            try:
                if every_copy or not found:
                    found.append(self.layout.read_checked(name, Edit))
                    self.sound.add(name)
            except ValueError as error:
                self.unsound[name] = f"{self.layout.location}/{name} is damaged ({error})."
        if not found:
            self.lost.append(f"{self.unsound[names[0]]} So is its other copy. {_RESTORE}")
        return found[:1]


def edits_in(entries: Iterable[Entry]) -> Edits:
    return union(*(entry.edits for entry in entries))


def label_fault(entries: Iterable[Entry]) -> str:
    """Why the label may lack an edit, or "". A manifest holds the first ones."""
    faults = (why for entry in entries for why in (*entry.lost, *filter(None, [entry.damage])))
    return str(next(faults, ""))
