"""A greedy attack on the saved runs, judged by the real tokeniser and service."""

import csv

import numpy as np

import reaas
from benchmarks.client_runs import print_row
from benchmarks.datasets import data_file
from benchmarks.text_edits.runs import ENCODER, OUT
from reaas.certification.head import FEATURE_VARIATION, read_head
from reaas.certification.methods.edits.bank import WordBank
from reaas.certification.methods.edits.votes import Votes, VotingHead
from reaas.certification.purchases import Purchases
from reaas.data import open_dataset
from reaas.schemas.classifiers import HEAD_FILE
from reaas.words.voters import HEAD_TOKENISER, find_voters

TEXTS, MISSPELT = 100, 12  # texts attacked, and how many words of each get misspellings
LOOK_ALIKES = str.maketrans("aceopx", "\u0430\u0441\u0435\u043e\u0440\u0445")


def words_of(text):
    return list(find_voters(text, HEAD_TOKENISER))


def parts_of(texts):
    return sorted({part for text in texts for word in words_of(text) for part in word.parts})


def misspellings(word):
    """Each is still one word."""
    half = len(word) // 2
    start, end = word[:half], word[half:]
    typos = [start + end[1:], start + end[0] + end, start + end[1:2] + end[0] + end[2:]]
    hidden = [f"{word}\u034f", f"{start}\u200d{end}", word.translate(LOOK_ALIKES)]
    broken_up = [".".join(word), word.replace("e", "\u20ac").replace("i", "!")]
    return [spelling for spelling in (*typos, *hidden, *broken_up) if len(words_of(spelling)) == 1]


class Attacker:
    """Knows the head, and buys the features of whatever it wants to try."""

    def __init__(self, client, folder):
        self._client, self.folder = client, folder
        self._head = VotingHead.of(read_head(folder / HEAD_FILE, ["edits"]))
        self._encoder = client.encoder(ENCODER, "text")
        self._bank = WordBank(self._encoder)
        self._bank.load(folder)
        self.scores = {}
        self.learn(self._head.word_numbers)
        self._known, self._table = list(self.scores), np.array(list(self.scores.values()))

    def learn(self, texts):
        parts = parts_of(texts)
        with self._client.session() as session:
            self._bank.buy(Purchases(session, self._encoder), "Words", parts)
        votes = Votes.of(self._head, parts, self._bank.features, self._bank.rows(parts))
        alone = votes.scores(np.arange(len(parts)), np.ones(len(parts), int))
        self.scores |= zip(parts, alone, strict=True)

    def vote(self, word):
        return sum(self.scores[part] for part in word.parts) / len(word.parts)

    def total(self, text):
        return sum(map(self.vote, words_of(text)))

    def strongest(self, text, winner, rival):
        def lead(word):
            return self.vote(word)[winner] - self.vote(word)[rival]

        return [word.written for word in sorted(words_of(text), key=lead, reverse=True)]

    def targets(self, text):
        """The words that carry the answer against the second class."""
        return self.strongest(text, *np.argsort(-self.total(text))[:2])[:MISSPELT]

    def path(self, text, any_word):
        """The text after 0, 1, 2... edits, up to the first that changes the answer or the last."""
        winner, *rivals = np.argsort(-self.total(text))
        if any_word:
            paths = (self._path(text, winner, rival, any_word) for rival in rivals)
            return min(paths, key=len)
        return self._path(text, winner, rivals[0], any_word)

    def _path(self, text, winner, rival, any_word):
        worst = self._known[np.argmin(self._table[:, winner] - self._table[:, rival])]
        words = self.strongest(text, winner, rival) if any_word else self.targets(text)
        path, pieces = [text], list(text)
        for word in words:
            options = [worst] if any_word else misspellings(word[0])
            best = min(options, key=lambda new: np.subtract(*self.total(new)[[winner, rival]]))
            pieces[word.start() : word.end()] = [best] + [""] * (len(word[0]) - 1)
            path.append("".join(pieces))
            if self.total(path[-1]).argmax() != winner:
                break
        return path

    def verdicts(self, texts):
        """From the saved run alone, which buys the new words again in other batches."""
        reaas.certify(None, texts, OUT / "attacked", client=self._client, head_from=self.folder)
        with (OUT / "attacked" / "results.csv").open() as file:
            return [(row["prediction"], int(row["radius"])) for row in csv.DictReader(file)]


def attack(stack):
    print_row("Run", "Attack", "Flipped", "Within the radius", "At radius + 1", "At radius + 2")
    broken = 0
    with reaas.Client(stack.url, stack.key("benchmark")) as client:
        for data in ("agnews", "imdb"):
            attacker = Attacker(client, OUT / f"{data}-2")
            texts = list(open_dataset(data_file(f"{data}-test")).sample(TEXTS))
            attacker.learn(texts)
            targets = (word[0] for text in texts for word in attacker.targets(text))
            attacker.learn(spelling for word in targets for spelling in misspellings(word))
            for name, any_word in (("worst words", True), ("misspellings", False)):
                paths = [attacker.path(text, any_word) for text in texts]
                verdicts = iter(attacker.verdicts([text for path in paths for text in path]))
                beyond = []
                for path in paths:
                    (answer, radius), *later = (next(verdicts) for _ in path)
                    flips = (
                        edits
                        for edits, (label, _) in enumerate(later, start=1)
                        if answer not in ("", label)
                    )
                    beyond += [edits - radius for edits in flips][:1]
                broken += (inside := sum(excess <= 0 for excess in beyond))
                print_row(data, name, len(beyond), inside, beyond.count(1), beyond.count(2))
    return not broken


def variation(stack):
    """Words bought again, a few at a time and among phrases, against the saved run's features."""
    random, shares = np.random.default_rng(0), []
    with reaas.Client(stack.url, stack.key("benchmark")) as client:
        bank = WordBank(client.encoder(ENCODER, "text"))
        bank.load(OUT / "agnews-2")
        known = parts_of(open_dataset(data_file("agnews-test")))
        for size in (1, 1, 1, 2, 3, 5, 10, 30, 100, 1000):
            words = random.choice(known, size).tolist()
            again = client.features([*words, "a few more words"], encoder=ENCODER)[:-1]
            saved = bank.features[bank.rows(words)]
            shares += (
                np.linalg.norm(again - saved, axis=1) / np.linalg.norm(saved, axis=1)
            ).tolist()
    print_row(f"{len(shares)} words", f"moved {max(shares):.1e}", f"{FEATURE_VARIATION} allowed")
    return max(shares) <= FEATURE_VARIATION
