"""The paper's text experiment: pre-train on SST-2, then certify IMDB through the service.

    python -m benchmarks.text_imdb

The pooled encoder is the bundled one. The LSTM is trained first, and kept in out/text.
"""

import json
import sys

from benchmarks.client_runs import fresh_service, print_row, run_client
from benchmarks.datasets import data_file
from benchmarks.support.shared import ROOT
from benchmarks.support.stack import environment_for, run_command

OUT = ROOT / "out" / "text"
LEAST_ACCURACY, LEAST_ACR = 0.78, 5.0


def trained_lstm():
    path = OUT / "sst2-lstm.safetensors"
    if not path.exists():
        data = [data_file("sst2-train-phrases"), "--synonyms", data_file("synonyms")]
        run_command(environment_for(OUT), "pretrain", *data, "--recipe", "lstm", "--out", path)
    return path


def certified(service, encoder):
    data = ["--train", data_file("imdb-train"), "--test", data_file("imdb-test")]
    flags = ["--encoder", encoder, "--head", "linear", "--out", OUT / encoder]
    run_client(service, "certify", *data, *flags)
    return json.loads((OUT / encoder / "summary.json").read_text())


def main():
    OUT.mkdir(parents=True, exist_ok=True)
    with fresh_service([trained_lstm()]) as service:
        pooled, lstm = (certified(service, name) for name in ("sst2-pooled", "sst2-lstm"))
    radii = list(pooled["certified_accuracy"])
    header = [
        "Encoder",
        "Accuracy",
        "ACR, capped at 10",
        "ACR",
        *(f"At {radius}" for radius in radii),
    ]
    print_row(*header, "Cut short")
    print_row(*["---"] * (len(header) + 1))
    for summary in (pooled, lstm):
        print_row(
            summary["encoder"],
            f"{summary['accuracy']:.1%}",
            *(f"{summary[name]:.2f}" for name in ("acr_capped_at_10", "acr")),
            *(f"{share:.1%}" for share in summary["certified_accuracy"].values()),
            summary["cut_short"],
        )
    sys.exit(pooled["accuracy"] < LEAST_ACCURACY or pooled["acr_capped_at_10"] < LEAST_ACR)


if __name__ == "__main__":
    main()
