"""A spam filter with and without a guard, and short requests in many classes."""

import json

import reaas
from benchmarks.client_runs import print_row
from benchmarks.datasets import data_file
from benchmarks.text_edits.runs import OUT, certified
from reaas.data import open_dataset

# Of spam: the least shares that are caught, that are spam if so called, and that are certified.
SPAM_TARGETS = {"accuracy": 0.93, "precision": 0.9, "certified": 0.83}
MOST_LOSS = 0.03
PADDING = (
    "hi love ok thanks see you at home later sorry i was sleeping lol good night dear haha yeah mum"
)


def summary_of(stack, data, out, *flags):
    certified(stack, data_file(f"{data}-train"), data_file(f"{data}-test"), out, *flags)
    summary = json.loads((OUT / out / "summary.json").read_text())
    names = ("accuracy", "plain_accuracy", "calibration_error")
    print_row(out, *(f"{name} {summary[name]:.3f}" for name in names))
    return summary


def guard(stack, *flags):
    """Each spam that is certified at 2 is then padded with twenty friendly words, and hosted."""
    test = open_dataset(data_file("sms-test"))
    spams = [text for text, label in zip(test, test.labels, strict=True) if label == "spam"]
    for name, own in (("sms", ()), ("sms-guard", ("--guard", "spam"))):
        summary = summary_of(stack, "sms", name, "--radius", 2, "--publish", name, *own, *flags)
        figures, flags = summary["classes"]["spam"], ("--words-from", OUT / name)
        with reaas.Client(stack.url, stack.key("benchmark")) as client:
            found = zip(spams, client.predict(name, spams), strict=True)
            proven = [text for text, row in found if row.label == "spam" and row.radius >= 2]
            padded = client.predict(name, [f"{text} {PADDING}" for text in proven])
        turned = len(proven) - padded.labels.count("spam")
        shares = (f"{figure} {figures[figure]:.1%}" for figure in SPAM_TARGETS)
        print_row(f"{len(spams)} spams", *shares, f"padding turned {turned} of {len(proven)}")
    return not turned and all(figures[name] >= least for name, least in SPAM_TARGETS.items())


def trade(stack, *flags):
    summary = summary_of(stack, "banking77", "banking77", *flags)
    return summary["plain_accuracy"] - summary["accuracy"] <= MOST_LOSS
