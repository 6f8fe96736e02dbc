"""Certificates against word edits, through the service, on `text-small`.

    python -m benchmarks.text_edits [PART...]

The parts are `results`, `attack`, `variation`, `scale`, `speed`, `guard` and `trade`; the default
is all. All but the last two read what `results` leaves in out/text_edits.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.support.stack import running_stack
from benchmarks.text_edits.attack import attack, variation
from benchmarks.text_edits.runs import ENCODER, results, scale, speed
from benchmarks.text_edits.short_texts import guard, trade

PARTS = {part.__name__: part for part in (results, attack, variation, scale, speed, guard, trade)}


def main():
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    with (
        tempfile.TemporaryDirectory() as home,
        running_stack(Path(home), parts=("api", "scheduler", "quick", "search")) as stack,
    ):
        stack.command("encoders", "pull", ENCODER)
        passed = [PARTS[name](stack) for name in sys.argv[1:] or PARTS]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
