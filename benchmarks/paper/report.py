"""Tables as Markdown, and plots as PNG."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from benchmarks.paper.pieces import WRONG


@dataclass(frozen=True)
class Score:
    """A cell: our result, and the paper's ACR where it has one."""

    result: dict
    published: float | None = None

    def text(self, count):
        radii = np.array(self.result["radii"][:count])
        counted = radii.clip(min=0)
        error = counted.std() / len(counted) ** 0.5
        digits = 3 if counted.mean() >= 0.01 else 4
        ours = f"{counted.mean():.{digits}f} ± {error:.{digits}f} ({(radii != WRONG).mean():.0%})"
        return ours if self.published is None else f"{ours} [{self.published:.3f}]"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list]

    def write(self, out):
        """The scores of a column are taken on the same test images."""
        columns, counts = [], set()
        for column in zip(*self.rows, strict=True):
            lengths = [len(cell.result["radii"]) for cell in column if isinstance(cell, Score)]
            counts |= {min(lengths)} if lengths else set()
            columns.append(
                [cell.text(min(lengths)) if isinstance(cell, Score) else cell for cell in column]
            )
        rows = [self.header, ["---"] * len(self.header), *zip(*columns, strict=True)]
        lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
        tested = " or ".join(f"{count:,}" for count in sorted(counts))
        note = [f"On the first {tested} test images.", ""] if counts else []
        return "\n".join([f"### {self.title}", "", *note, *lines, ""])


@dataclass(frozen=True)
class Plot:
    """A panel is results by label. Above are their curves; below, for a sweep, their ACRs."""

    name: str
    title: str
    panels: dict[str, dict[str, dict]]
    is_sweep: bool = False

    def write(self, out):
        rows = 1 + self.is_sweep
        figure = Figure((4 * len(self.panels), 3.2 * rows), layout="constrained")
        figure.suptitle(self.title)
        grid = figure.subplots(rows, len(self.panels), squeeze=False)
        for axes, (title, results) in zip(grid.T, self.panels.items(), strict=True):
            count = min(len(result["radii"]) for result in results.values())
            radii = {label: np.array(result["radii"][:count]) for label, result in results.items()}
            for label, values in radii.items():
                steps = np.append(0, np.sort(values[values != WRONG]))
                axes[0].step(steps, np.arange(len(steps))[::-1] / count, where="post", label=label)
            axes[0].set(title=title, xlabel="L2 radius", ylabel="Certified accuracy")
            axes[0].set(xlim=(0, None), ylim=(0, None))
            axes[0].legend()
            if self.is_sweep:
                axes[1].plot(list(radii), [own.clip(min=0).mean() for own in radii.values()], "o-")
                axes[1].set(xlabel=title, ylabel="ACR", ylim=(0, None))
        figure.savefig(out / f"{self.name}.png", dpi=110)
        return f"![{self.title}]({self.name}.png)\n"
