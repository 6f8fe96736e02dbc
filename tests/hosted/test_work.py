"""What a hosted job does only once: embed a word, prove a head's norms, decode an image."""

from collections import Counter

import pytest

from db.customers import accounts
from db.queue import billing
from models.text.encoder import TextEncoder
from reaas.bounds import Graph
from reaas.data import images
from reaas.words import voters
from tests.hosted.conftest import embedded_only
from tests.hosted.heads import head_file, host, predict
from tests.service.stepped import inputs, job, quota, refusal, results, submit

TEXTS = ["a good good film", "A bad, bad film!", "good", "a plot.film", "bad plot a"]
WORDS = ["a", "bad", "film", "good", "plot"]
BODY = {"classifier": "topics", "inputs": [{"text": text} for text in TEXTS]}


def calls_of(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)

    def recorded(*arguments, **options):
        calls.append(arguments)
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, recorded)
    return calls


@pytest.fixture
def topics(make_service, words):
    """A service that gives each text its own chunk, and two accounts with the same head."""
    service = make_service(chunk_seconds=1e-9)
    service.stack.add_encoder("words", words)
    head = head_file(service, "words", certifier="edits", settings={"tokeniser": 3})
    for account in "alice", "bob":
        host(service.http(account), "topics", head)
    return service


def verdicts(http, job_id):
    return [(row["label"], row["radius"], row["guess"]) for row in results(http, job_id)]


def test_each_job_reserves_embeds_and_pays_for_its_own_words_once(topics, monkeypatch):
    read = calls_of(monkeypatch, TextEncoder, "read")
    alice, bob = topics.http("alice"), topics.http("bob")
    topics.change(accounts.set_quotas, "alice", queries=len(WORDS) - 1)
    refusal(alice.post("/v1/predictions", json=BODY), 403, "quota_exceeded")
    topics.change(accounts.set_quotas, "alice", queries=len(WORDS))
    jobs = {http: submit(http, "predictions", **BODY) for http in (alice, bob)}
    claims = iter(topics.claim, None)
    for claim in reversed([*claims]):  # so that later texts pay for the words of earlier ones
        assert quota(alice)["reserved"] + quota(alice)["used"] == len(WORDS)
        topics.run(claim)
    assert Counter(call[1] for call in read) == dict.fromkeys(WORDS, 2)
    assert [job(*own)["queries"] for own in jobs.items()] == [len(WORDS)] * 2
    assert topics.count("charges") == quota(alice)["reserved"] == 0


@embedded_only
def test_words_that_are_neither_counted_nor_kept_change_no_answer_or_bill(topics, monkeypatch):
    alice = topics.http("alice")
    kept = submit(alice, "predictions", **BODY)
    topics.work()
    monkeypatch.setattr(voters, "_MOST_READ", len(TEXTS[0]))
    monkeypatch.setattr(billing, "MOST_SHARED_BYTES", 0)
    read = calls_of(monkeypatch, TextEncoder, "read")
    unkept = submit(alice, "predictions", **BODY)
    assert quota(alice)["reserved"] == 3 + sum(map(len, TEXTS[1:]))
    topics.work()
    assert len(read) == 13 and job(alice, unkept)["queries"] == len(WORDS)
    assert verdicts(alice, unkept) == verdicts(alice, kept)


@pytest.mark.parametrize("tokeniser", voters.HEAD_TOKENISERS)
def test_the_parts_that_are_counted_are_those_that_vote(tokeniser):
    texts = [
        "It's <br />a,b p\u0435ar",
        "",
        "好好 x\u200by IT'S 😀",
        "a-b <br pear 5€ " + "z," * 20,
    ]
    seen, new = set(), []
    for text in texts:
        parts = {part for voter in voters.find_voters(text, tokeniser) for part in voter.parts}
        new.append(len(parts - seen))
        seen |= parts
    assert [*voters.count_new_parts(texts, tokeniser)] == new


@embedded_only
@pytest.mark.parametrize("certifier", ["margin", "crown", "noise"])
def test_norms_are_proven_and_an_image_is_decoded_once(service, alice, certifier, monkeypatch):
    settings = {"sigma": 0.05} if certifier == "noise" else {}
    host(alice, "mine", head_file(service, certifier=certifier, hidden=[6], settings=settings))
    proofs = calls_of(monkeypatch, Graph, "lipschitz_constants")
    predict(service, alice, "mine", inputs=inputs(1))
    assert sum(len(graph.input_shape) == 1 for (graph,) in proofs) == 1
    proofs.clear()
    job_id = submit(alice, "predictions", classifier="mine", inputs=inputs(2))
    decoded = calls_of(monkeypatch, images, "_file_pixels")
    service.work()
    assert (job(alice, job_id)["counts"]["done"], len(decoded), proofs) == (2, 2, [])
