"""What the names of folders mean: classes, wrappers, or parts such as `train` and `test_set`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from reaas.data.dataset import label_text
from reaas.errors import DataError

_PART = re.compile(r"(train|test)(?:ing)?|(val)(?:idation|id)?")
_FILLER = re.compile(r"[\W_]|data|set|images|imgs|split")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def folder_classes(names: list[str]) -> list[str] | None:
    """Name each file's class by the first folder below those that merely wrap the rest."""
    paths = [name.split("/") for name in names]
    loose = [path for path in paths if len(path) == 1]
    if len(loose) == len(paths):
        return None
    if loose:
        raise DataError(f"{loose[0][0]!r} lies beside the class folders; move it into one, or out")
    depth = 0
    while all(len(path) > depth + 2 and path[depth] == paths[0][depth] for path in paths):
        depth += 1
    classes = [label_text(path[depth]) for path in paths]
    _refuse_splits(set(classes))
    return classes


def folder_of_split(folder: Path, split: str) -> Path:
    """The folder of this split, where this one holds or wraps both parts; else all of it."""
    if (folder / "wnids.txt").is_file():  # Tiny-ImageNet's labelled test images are its `val`
        return folder / ("val" if split == "test" else split)
    inner, seen = folder, set()
    while inner.resolve() not in seen:
        seen.add(inner.resolve())
        names = [
            path.name for path in inner.iterdir() if path.is_dir() and not is_hidden(path.name)
        ]
        if chosen := _split_among(names, split):
            return inner / chosen
        inner = inner / names[0] if len(names) == 1 else inner
    return folder


def part_of(names: list[str], split: str | None, own_name: str) -> str:
    """How the names in this split of a zip begin or, failing that, its own name if all do."""
    common = posixpath.commonpath(names or [""])
    wrapper = f"{common}/" if common else ""
    folders = {name.removeprefix(wrapper).partition("/")[0] for name in names}
    if split and (chosen := _split_among(folders, split)):
        return f"{wrapper}{chosen}/"
    return f"{own_name}/" if all(name.startswith(f"{own_name}/") for name in names) else ""


def _split_among(folders: Iterable[str], split: str) -> str | None:
    """Which of these folders holds the split, if they include one to train and one to test on."""
    whole = [parts for parts in _families(folders) if {"train", "test"} <= parts.keys()]
    if len(whole) != 1:
        return None
    return min(whole[0].get(split, [split]), key=len)  # `train` before `train_data`


def names_a_split(name: str) -> bool:
    """Whether the name says only which part this is, as `test` and `training_set` do."""
    return _PART.fullmatch(_FILLER.sub("", name.lower())) is not None


def _refuse_splits(classes: set[str]) -> None:
    for parts in _families(classes):
        names = sorted(name for group in parts.values() for name in group)
        if len(parts) > 1:
            advice = "name one of these folders, unpacked"
            if _split_among(classes, "train"):
                advice = "add :train or :test to the path"
            raise DataError(f"{' and '.join(names)} are not classes; {advice}")


def _families(folders: Iterable[str]) -> list[dict[str, list[str]]]:
    """Group names that differ only in their part: `seg_train` goes with `seg_test`.

    So `bullet_train` and `test_tube` stay classes.
    """
    families: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name in folders:
        for match in _PART.finditer(lowered := name.lower()):
            rest = _FILLER.sub("", lowered[: match.start()] + lowered[match.end() :])
            families[rest][match[1] or match[2]].append(name)
    return list(families.values())
