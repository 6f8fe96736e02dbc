"""By word votes: the service embeds each distinct word, and the client counts the votes."""

from dataclasses import dataclass
from pathlib import Path

from reaas.certification.options import MethodOptions, flag, require_positive
from reaas.errors import OptionError

# Under tokeniser 2, an added "/>" could make the word before it a line break's tag.
FIRST_GUARDING_TOKENISER = 3
MOST_THRESHOLD = 1e6  # votes


@dataclass(frozen=True)
class Options(MethodOptions):
    names, threats = ("edits",), ("edits",)
    for_training, naming_the_threat = ("tradeoff", "guard"), ("guard",)

    guard: str | None = flag(
        str, "Of two classes, the one that no added words can turn.", metavar="CLASS"
    )
    tradeoff: float | None = flag(float, "From 0.005 (accuracy) to 0.2 (radius); else chosen.")
    whole_texts: int = flag(int, "Texts sent whole, to compare an ordinary head.", 0, metavar="N")
    words_from: str | Path | None = flag(Path, "Reuse an earlier --out's words.", metavar="DIR")

    def __post_init__(self) -> None:
        require_positive(self, "tradeoff")
        if self.whole_texts < 0:
            raise OptionError("whole_texts", f"must not be negative, as {self.whole_texts} is")
