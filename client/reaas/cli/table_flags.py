"""The flags that say how to read a table, for every command that reads data."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from reaas.progress import Progress

if TYPE_CHECKING:
    from reaas.data import Dataset

Command = Callable[..., None]
TABLE_FLAGS = {
    "text_column": ("COLUMN", "Of a table: the texts. Its name or, with no header, its number."),
    "label_column": (
        "COLUMN",
        "The labels of a table, or none. Of nested folders: outer or inner.",
    ),
    "path_column": ("COLUMN", "Of a table: the paths of the images."),
    "id_column": ("COLUMN", "Of a table: the ids, or none."),
    "encoding": ("NAME", "Of text files that are not UTF-8, such as cp1252."),
}


def reads_tables(*sources: str) -> Callable[[Command], Command]:
    """Give a command the flags. Its parameters named in `sources` take them to `open_dataset`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            from reaas.data import ChosenPath, TableChoices

            choices = TableChoices(**{flag: arguments.pop(flag) for flag in TABLE_FLAGS})
            for source in sources:
                if arguments[source] is not None:
                    arguments[source] = ChosenPath.of(arguments[source], choices)
            command(**arguments)

        own = inspect.signature(command)
        whole = own.replace(parameters=[*own.parameters.values(), *map(_parameter, TABLE_FLAGS)])
        with_flags.__signature__ = whole  # type: ignore[attr-defined]
        return with_flags

    return decorate


def read_data(source: Any, split: str | None = None) -> "Dataset":
    """Open a command's data, and say what was read."""
    from reaas.data import open_dataset

    return open_dataset(source, split=split, progress=Progress(shown=True))


def _parameter(flag: str) -> inspect.Parameter:
    metavar, meaning = TABLE_FLAGS[flag]
    option = Option(f"--{flag.replace('_', '-')}", metavar=metavar, help=meaning)
    kind, annotation = inspect.Parameter.KEYWORD_ONLY, Annotated[str | None, option]
    return inspect.Parameter(flag, kind, default=None, annotation=annotation)
