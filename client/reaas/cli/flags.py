"""A command's flags, made from the dataclasses that declare them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import Field, fields
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, TypeVar

from typer import Option

Command = TypeVar("Command", bound=Callable[..., None])


def with_flags(
    declared: Mapping[str, type], only: Iterable[str] | None = None, **words: str
) -> Callable[[Command], Command]:
    """Give a command that takes `**flags` those of these dataclasses. One not given is None.

    A dataclass's key leads the help of its flags, and `words` fill the help's braces.
    """
    by_name: dict[str, dict[str, Field]] = defaultdict(dict)
    for owner, options in declared.items():
        for field in fields(options):
            if field.metadata and (only is None or field.name in only):
                by_name[field.name][owner] = field

    def decorate(command: Any) -> Any:
        parameters = signature(command).parameters.values()
        own = [parameter for parameter in parameters if parameter.kind != Parameter.VAR_KEYWORD]
        added = [_parameter(name, owners, words) for name, owners in by_name.items()]
        command.__signature__ = Signature([*own, *added])
        return command

    return decorate


def _parameter(name: str, owners: dict[str, Field], words: dict[str, str]) -> Parameter:
    first = next(iter(owners.values()))
    kind, spelling = first.metadata["kind"], (first.metadata["name"] or name).replace("_", "-")
    by_help: dict[str, list[str]] = defaultdict(list)
    for owner, field in owners.items():
        default = "" if field.default in (None, False) else f" [default: {field.default}]"
        by_help[field.metadata["help"].format(**words) + default].append(owner)
    help = " ".join(
        f"By {' and '.join(names)}: {text}" if any(names) else text
        for text, names in by_help.items()
    )
    switch = f"--{spelling}/--no-{spelling}" if first.default is True else f"--{spelling}"
    option = Option(switch, help=help, metavar=first.metadata["metavar"], show_default=False)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
