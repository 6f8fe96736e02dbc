"""Which column of a table, or key of a JSON object, holds the texts, paths, labels and ids."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reaas.data.dataset import quoted
from reaas.errors import DataError

# The usual names of each role's column. Its own name comes first, and wins over the others.
_USUAL_NAMES = {
    "text": ("text", "sentence", "review"),
    "path": ("path", "image", "file", "filename", "filepath", "imagepath", "img"),
    "label": (
        *("label", "labels", "class", "category", "sentiment", "target"),
        *("choice", "topic", "intent", "emotion", "polarity", "rating", "stars"),
    ),
    "id": ("id",),
}
UNWANTED = "none"


@dataclass(frozen=True)
class TableChoices:
    """What the user says of their tables. A column that is `none` is not read."""

    text_column: str | None = None
    label_column: str | None = None
    path_column: str | None = None
    id_column: str | None = None
    encoding: str | None = None  # of a file that has no byte order mark
    part: str | None = None  # from `PATH:part`: a workbook's sheet, or a subfolder of every class

    def by_role(self) -> dict[str, str]:
        given = {role: getattr(self, f"{role}_column") for role in _USUAL_NAMES}
        return {role: str(name) for role, name in given.items() if name is not None}


NO_CHOICES = TableChoices()


class NoInputColumn(DataError):
    """No column of a table is known to hold its inputs."""


@dataclass(frozen=True)
class Columns:
    header: Sequence[str]
    at: dict[str, int]  # by role
    guessed: str | None  # the role of the one column that was left over, until its values tell
    rival_labels: list[str]  # where several could hold the labels, and so none was taken
    label_choice: str | None  # the user's

    def name(self, role: str) -> str:
        return self.header[self.at[role]].strip()

    def unread(self) -> list[int]:
        return _left_over(self.header, self.at)

    def names(self) -> list[str]:
        return [name.strip() for name in self.header if name.strip()]


def find_columns(header: Sequence[str], choices: TableChoices) -> Columns:
    matches, given = matching_columns(header, choices), choices.by_role()
    listed = quoted(filter(None, map(str.strip, header)))
    for role, name in given.items():
        # A test set may lack the labels of its training set.
        if role not in matches and role != "label" and name != UNWANTED:
            raise NoInputColumn(f"it has no column {name!r} for --{role}-column, only {listed}")
    for role, other in (("text", "path"), ("path", "text")):
        if role in given and role in matches:
            if other in given and other in matches:
                raise DataError("give --text-column or --path-column, not both")
            matches.pop(other, None)
    rivals = {role: _rivals(header, role, found) for role, found in matches.items()}
    if rivals.get("text"):
        texts = quoted(rivals["text"])
        raise DataError(f"each of {texts} could hold the texts; choose one with --text-column")
    at = {role: found[0] for role, found in matches.items()}
    left = _left_over(header, at)
    guessed = None
    if len(left) == 1 and not at.keys() & {"text", "path"} and "text" not in given:
        guessed, at["text"] = "text", left[0]
    elif len(left) == 1 and "label" not in at and "label" not in given:
        guessed, at["label"] = "label", left[0]
    if rivals.get("label"):
        del at["label"]
    return Columns(header, at, guessed, rivals.get("label", []), given.get("label"))


def matching_columns(header: Sequence[str], choices: TableChoices) -> dict[str, list[int]]:
    """For each role, where the columns that answer to it stand, the likeliest first."""
    given = choices.by_role()
    names = [_plain(cell) for cell in header]
    taken = {_plain(name) for name in given.values()}
    matches = {}
    for role, usual in _USUAL_NAMES.items():
        untaken = [name for name in usual if name not in taken]
        wanted = [_plain(given[role])] if role in given else untaken
        found = [i for name in wanted for i, cell in enumerate(names) if cell == name]
        exact = [i for i in found if header[i].strip() == given.get(role)]
        if found:
            matches[role] = exact or found
    return matches


def header_likeness(cells: Sequence[str], choices: TableChoices) -> tuple[bool, int]:
    """Whether a line names a column of inputs, and how many roles it names."""
    matches = matching_columns(cells, choices)
    has_inputs = "text" in matches or "path" in matches
    return has_inputs, len(matches) if has_inputs or len(cells) > 1 else 0


def _left_over(header: Sequence[str], at: dict[str, int]) -> list[int]:
    return [i for i, name in enumerate(header) if _plain(name) and i not in at.values()]


def _rivals(header: Sequence[str], role: str, found: list[int]) -> list[str]:
    names = [_plain(header[i]) for i in found]
    if names.count(names[0]) > 1:
        raise DataError(f"the header has two columns named {names[0]!r}")
    is_settled = len(found) == 1 or names[0].removesuffix("s") == role
    return [] if is_settled else [header[i].strip() for i in sorted(found)]


def _plain(name: str) -> str:
    return re.sub(r'[\s_"#-]', "", name[:200]).lower()
