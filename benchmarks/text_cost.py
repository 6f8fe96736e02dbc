"""What a text certificate costs beside the features, and how both grow with the text's length.

    python -m benchmarks.text_cost

Both are timed as a worker runs them, tokenising included, in CPU time on one thread.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import islice

import torch
from torch.profiler import profile

from benchmarks.datasets import data_file
from models import load_encoder
from models.bundled import bundled_encoders
from models.runners import ChunkRequest, run_chunk
from models.text.encoder import TextEncoder
from models.text.lstm import LstmEncoder
from models.text.recipes import LstmSettings
from reaas.data import open_dataset
from reaas.words.tokeniser import find_words

LENGTHS = {"pooled": (200, 2_000, 20_000), "lstm": (32, 128, 512)}
MOST_CERTIFICATE_COST = 3
# Room for noise in the cost of a word, from the shortest text to the longest.
MOST_GROWTH = 1.25


def job(kind: str, encoder: TextEncoder, texts: list[str]) -> Callable[[], object]:
    request = ChunkRequest(list(texts), range(len(texts)), arguments=[0.01] * len(texts))
    assert not any(run_chunk(kind, encoder, request).errors)
    return partial(run_chunk, kind, encoder, request)


def seconds(*jobs: Callable[[], object], repeats: int = 3) -> list[float]:
    """The best time of each. They take turns, so that a busy moment falls on all alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for position, run in enumerate(jobs):
            started = time.process_time()
            run()
            best[position] = min(best[position], time.process_time() - started)
    return best


def memory(run: Callable[[], object]) -> int:
    """At least the peak: Python's own peak, plus every tensor as if none were ever freed."""
    tracemalloc.start()
    run()
    _, python_peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    with profile(profile_memory=True) as profiler:
        run()
    return python_peak + sum(max(event.self_cpu_memory_usage, 0) for event in profiler.events())


def untrained_lstm(pooled: TextEncoder) -> LstmEncoder:
    """An LSTM of the recipe's size. Its cost does not depend on its weights."""
    size, width = LstmSettings.hidden_size, pooled.dimension + LstmSettings.learned_size
    shapes = {
        "vectors": (len(pooled.lexicon), width),
        "input_weight": (4 * size, width),
        "hidden_weight": (4 * size, size),
        "bias": (4 * size,),
        "output_weight": (pooled.dimension, size),
    }
    return LstmEncoder(pooled.lexicon, {name: torch.randn(it) / 20 for name, it in shapes.items()})


def certificate_cost(encoder: TextEncoder, name: str, texts: list[str]) -> float:
    jobs = (job(kind, encoder, texts) for kind in ("features", "f2iperturb"))
    features, certificate = (1e3 * taken / len(texts) for taken in seconds(*jobs))
    print(
        f"{encoder.architecture}, {name}: features {features:.3f} ms a text, "
        f"certificate {certificate:.3f} ms, {certificate / features:.2f} times"
    )
    return certificate / features


def growth(encoder: TextEncoder, words: list[str]) -> float:
    """The most that a word's time or memory rises from the shortest text to a longer one."""
    lengths = LENGTHS[encoder.architecture]
    jobs = [job("f2iperturb", encoder, [" ".join(words[:length])]) for length in lengths]
    costs = torch.tensor([seconds(*jobs), [memory(run) for run in jobs]]) / torch.tensor(lengths)
    for length, (taken, held) in zip(lengths, costs.T.tolist(), strict=True):
        print(
            f"{encoder.architecture}, {length:,} words: {1e6 * taken:.2f} us, {held:,.0f} B a word"
        )
    return float((costs / costs[:, :1]).max())


def main() -> None:
    torch.set_num_threads(1)
    reviews = [str(text) for text in islice(open_dataset(data_file("imdb-train")), 500)]
    sentences = [str(text) for text in open_dataset(data_file("sst2-dev"))]
    words = [word[0] for word in find_words(" ".join(reviews))]
    pooled = load_encoder(dict(bundled_encoders())["sst2-pooled"])
    lstm = untrained_lstm(pooled)
    ratio = max(
        certificate_cost(pooled, "SST-2 sentences", sentences),
        certificate_cost(pooled, "IMDB reviews", reviews),
        certificate_cost(pooled, "20,000 words", [" ".join(words[:20_000])]),
    )
    certificate_cost(lstm, "IMDB reviews", reviews[:64])
    rise = max(growth(pooled, words), growth(lstm, words))
    print(f"pooled certificate: at most {ratio:.2f} times the features")
    print(f"cost of a word: at most {rise:.2f} times that in the shortest text")
    sys.exit(ratio > MOST_CERTIFICATE_COST or rise > MOST_GROWTH)


if __name__ == "__main__":
    main()
