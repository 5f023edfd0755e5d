"""The errors that a user can cause. It imports no library, so that quick commands stay quick."""

from recorder.schema.words import without_secrets

REPAIR = "Restore it from a backup, or run `recorder repair` on the dataset's folder."


class UserError(Exception):
    """The base of every error that a user can cause and put right. Commands print it with no traceback.

    `what` says what happened. `fix` says what to do, where that is given apart.
    """

    def __init__(self, *args: object, fix: str = "") -> None:
        super().__init__(*map(without_secrets, args))
        self.what, self.fix = super().__str__(), without_secrets(fix)

    def __str__(self) -> str:
        joint = "\n" if "\n" in self.what else " "
        return f"{self.what}{joint}{self.fix}" if self.fix else self.what


class DatasetError(UserError):
    """A dataset cannot be read or written as asked."""


class NewerFormat(DatasetError):
    """A later release wrote the dataset, so this one must not change it."""


class Unreachable(DatasetError):
    """The storage did not answer, or refused. That says nothing about the episodes in it."""


class ExportError(DatasetError):
    """The export cannot be made, or did not read back. Nothing is left behind."""


class OptionError(ExportError):
    """An option that is wrong for any dataset."""
