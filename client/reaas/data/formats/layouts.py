"""What the names of folders mean: classes, wrappers, or parts such as `train` and `test_set`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from reaas.data.dataset import AmbiguousLabels, label_text, quoted
from reaas.errors import DataError

_PART = re.compile(r"(train|test)(?:ing)?|(val)(?:idation|id)?")
# What `--label-column` takes where there are folders within folders.
LEVELS = _OUTER, _INNER = "outer", "inner"
_FILLER = re.compile(r"[\W_]|data|set|images|imgs|split")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def folder_classes(names: list[str], level: str | None, unread: list[str]) -> list[str] | None:
    """Name each file's class by the first folder below those that merely wrap the rest.

    `unread` are the files that may be inputs, in a format that is not read.
    """
    loose = [name for name in names if "/" not in name]
    if len(loose) == len(names):
        return None
    if loose:
        raise DataError(f"{loose[0]!r} lies beside the class folders; move it into one, or out")
    wrapper, paths = _unwrapped(names)
    _refuse_splits({path[0] for path in paths})
    if level == _INNER:
        return [label_text("/".join(path[1:-1] or path[:1])) for path in paths]
    if level != _OUTER:
        _refuse_nesting(paths)
    classes = {path[0] for path in paths}
    for name in (name for name in unread if name.startswith(wrapper)):
        folder, is_inside, _ = name.removeprefix(wrapper).partition("/")
        if is_inside and folder not in classes:
            raise AmbiguousLabels(
                f"the class {folder!r} would vanish, since none of its files, such as {name!r}, "
                "is in a format that is read; convert them to PNG, or move that folder out"
            )
    return [label_text(path[0]) for path in paths]


def wanted_files(
    names: list[str], split: str | None, part: str | None
) -> tuple[set[str], list[str]]:
    """Leave out a copy of the whole, and the other parts of each class. Also return notes."""
    _, paths = _unwrapped(names)
    kept, notes = dict(zip(names, paths, strict=True)), []
    if copy := _copy_among(paths):
        kept = {name: path for name, path in kept.items() if path[0] != copy}
        notes.append(f"Passed over the folder {copy!r}, whose files have the names of the rest.")
    subfolders = {path[1] if len(path) > 2 else "" for path in kept.values()}
    if part is None and split and "" not in subfolders:
        part = split_among(subfolders, split)
    if part is not None:
        if part not in subfolders:
            raise DataError(f"none of its classes has a subfolder {part!r}")
        kept = {name: path for name, path in kept.items() if path[1:-1][:1] == [part]}
        notes.append(f"Only the subfolder {part!r} of each class is read.")
    return set(kept), notes


def _unwrapped(names: list[str]) -> tuple[str, list[list[str]]]:
    """The folders that merely wrap the classes, and each name's parts below them."""
    paths = [name.split("/") for name in names]
    depth = 0
    while paths and all(len(path) > depth + 2 and path[depth] == paths[0][depth] for path in paths):
        depth += 1
    wrapper = "".join(f"{folder}/" for folder in paths[0][:depth]) if paths else ""
    return wrapper, [path[depth:] for path in paths]


def _subfolders(paths: list[list[str]]) -> dict[str, set[str]]:
    """Those of each class. "" stands for files that lie in the class's own folder."""
    found = defaultdict(set)
    for path in paths:
        found[path[0]].add(path[1] if len(path) > 2 else "")
    return found


def _holder_of_the_rest(subfolders: dict[str, set[str]]) -> str | None:
    """A folder whose subfolders are named as all the folders beside it are."""
    holders = (name for name, inner in subfolders.items() if len(inner) == len(subfolders) - 1 > 1)
    return next((name for name in holders if subfolders[name] == subfolders.keys() - {name}), None)


def _copy_among(paths: list[list[str]]) -> str | None:
    if (holder := _holder_of_the_rest(_subfolders(paths))) is None:
        return None
    inside = sorted(path[1:] for path in paths if path[0] == holder)
    return holder if inside == sorted(path for path in paths if path[0] != holder) else None


def _refuse_nesting(paths: list[list[str]]) -> None:
    subfolders = _subfolders(paths)
    if holder := _holder_of_the_rest(subfolders):
        raise AmbiguousLabels(
            f"the folder {holder!r} holds the other classes again; name it as the data, "
            f"move it out, or give --label-column {_INNER} to read both"
        )
    groups = list(subfolders.values())
    if any("" in group for group in groups) or all(len(group) == 1 for group in groups):
        return
    inner = sorted(set.union(*groups))
    choice = (
        f"give --label-column {_OUTER} for the classes {quoted(sorted(subfolders), 5)}, "
        f"or --label-column {_INNER} for {quoted(inner, 5)}"
    )
    if len(common := sorted(set.intersection(*groups))) > 1:
        raise AmbiguousLabels(
            f"every class has the same subfolders, {quoted(common, 5)}; to read only one, "
            f"add :{common[0]} to the path. To read all, {choice}"
        )
    raise AmbiguousLabels(f"it has folders within folders, and either could be classes; {choice}")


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
        if chosen := split_among(names, split):
            return inner / chosen
        inner = inner / names[0] if len(names) == 1 else inner
    return folder


def part_of(names: list[str], split: str | None) -> str:
    """How the names in this split of a zip begin, if it holds or wraps both parts."""
    common = posixpath.commonpath(names or [""])
    wrapper = f"{common}/" if common else ""
    paths = (name.removeprefix(wrapper).partition("/") for name in names)
    chosen = split and split_among({folder for folder, is_folder, _ in paths if is_folder}, split)
    return f"{wrapper}{chosen}/" if chosen else ""


def part_note(folder: str, split: str | None) -> str:
    verb = "to test on" if split == "test" else "read"
    return f"The part {verb} is its folder {folder!r}."


def split_among(folders: Iterable[str], split: str) -> str | None:
    """Which of these folders holds the split, if they include one to train and one to test on.

    Where there is no `test`, `val` stands in for it.
    """
    whole = [parts for parts in _families(folders) if "train" in parts and len(parts) > 1]
    whole = [parts for parts in whole if "test" in parts] or whole
    if len(whole) != 1:
        return None
    parts = {"test": whole[0].get("val", [])} | whole[0]
    return min(parts.get(split, [split]), key=len)  # `train` before `train_data`


def names_a_split(name: str) -> bool:
    """Whether the name says only which part this is, as `test` and `training_set` do."""
    return _PART.fullmatch(_FILLER.sub("", name.lower())) is not None


def _refuse_splits(classes: set[str]) -> None:
    for parts in _families(classes):
        names = sorted(name for group in parts.values() for name in group)
        if len(parts) > 1:
            advice = "name one of these folders, unpacked"
            if split_among(classes, "train"):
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
