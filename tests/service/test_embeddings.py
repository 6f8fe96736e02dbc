"""OpenAI's own client against the API as a real process. The test itself runs the chunks."""

import base64
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import openai
import pytest

from db.customers import accounts
from models.files import load_encoder, save_encoder
from tests.service.stepped import SteppedService, inputs, job, quota, results
from tests.support.servers import wait_until
from tests.support.stack import Stack
from tests.support.tiny import DIMENSION, random_images
from tests.text.encoders import random_encoder

TEXTS = ["a good film", "data: not a bad plot"]
URIS = [f"data:image/png;base64,{item['image']}" for item in inputs(2)]
NAMES = (f"account{number}" for number in count())


@pytest.fixture(scope="module")
def live(servers, tiny, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    service = SteppedService(Stack(home, *servers, chunk_seconds=1e-9))
    save_encoder(random_encoder("pooled"), home / "words")
    service.stack.add_encoder("tiny", tiny)
    service.stack.add_encoder("words", home / "words")
    service.stack.start("api")
    yield service
    service.close()


class Customer:
    def __init__(self, service):
        self.service, self.name, self.sent = service, next(NAMES), []
        self.http = service.http(self.name)
        hooks = {"request": [self.sent.append]}
        self.client = openai.OpenAI(
            base_url=f"{service.stack.url}/v1",
            api_key=service.stack.key(self.name),
            http_client=openai.DefaultHttpxClient(trust_env=False, event_hooks=hooks),
        )

    def embed(self, model, given, after=lambda: True, **fields):
        """Call the client, and from the moment `after` run chunks until it returns."""
        with ThreadPoolExecutor() as pool:
            call = pool.submit(self.client.embeddings.create, model=model, input=given, **fields)
            wait_until(lambda: call.done() or (after() and self.service.work()), "the call")
        return call.result()

    @property
    def billed(self):
        return quota(self.http)["used"]

    def jobs(self):
        return self.http.get("/v1/jobs").json()["data"]


@pytest.fixture
def customer(live):
    customer = Customer(live)
    with customer.client:
        yield customer


def vectors(response):
    return [item.embedding for item in response.data]


def test_texts_and_images_get_their_features_and_each_call_is_billed(customer, tiny):
    expected = random_encoder("pooled").features(TEXTS)
    for fields in ({}, {"encoding_format": "float", "dimensions": 3, "user": "me"}):
        response = customer.embed("words", TEXTS, **fields)
        np.testing.assert_array_equal(vectors(response), expected)
        assert (response.model, response.usage.total_tokens) == ("words", 2)
    [encoded] = vectors(customer.embed("words", TEXTS[0], encoding_format="base64"))
    np.testing.assert_array_equal(np.frombuffer(base64.b64decode(encoded), "<f4"), expected[0])
    found = vectors(customer.embed("tiny", URIS))
    np.testing.assert_allclose(found, load_encoder(tiny).features(random_images(2)), atol=1e-5)
    assert customer.billed == sum(it["queries"] for it in customer.jobs()) == 7
    assert [it["features"] for it in results(customer.http, customer.jobs()[0]["id"])] == found
    assert [model.id for model in customer.client.models.list()] == ["tiny", "words"]
    assert customer.client.models.retrieve("tiny").object == "model"


def test_a_text_is_cut_short_only_when_the_request_asks(customer):
    most = random_encoder("pooled").lexicon.max_words
    fits, texts = "film " * most, ["film " * most + ending for ending in ("good", "bad")]
    with pytest.raises(openai.BadRequestError, match=f"input 1: .* the {most} words") as caught:
        customer.embed("words", [fits, *texts])
    assert (caught.value.param, customer.billed) == ("input", 0)
    cut = vectors(customer.embed("words", [fits, *texts], extra_body={"truncate": True}))
    assert (customer.billed, len(customer.jobs())) == (3, 1)
    assert cut == vectors(customer.embed("words", fits)) * 3


def test_a_request_may_state_its_modality(customer):
    for model, modality in (("words", "text"), ("tiny", "image")):
        assert len(customer.embed(model, URIS, extra_body={"modality": modality}).data) == 2


def test_a_client_that_times_out_and_retries_is_billed_once(customer):
    response = customer.embed("words", TEXTS, after=lambda: len(customer.sent) > 1, timeout=2)
    assert len(customer.sent) > 1 and len(response.data) == customer.billed == 2
    lost = {"X-Stainless-Retry-Count": "1"}  # as if that answer had been lost on its way
    assert vectors(customer.embed("words", TEXTS, extra_headers=lost)) == vectors(response)
    assert (customer.billed, len(customer.jobs())) == (2, 1)


def test_sixty_calls_at_once_all_wait_for_their_answers_and_are_billed_once(customer):
    def call(number):
        return customer.client.embeddings.create(model="words", input=f"film {number}")

    with ThreadPoolExecutor(60) as pool:
        calls = [pool.submit(call, number) for number in range(60)]
        wait_until(lambda: len(customer.jobs()) == 60, "every job", pause=0.2)
        customer.service.work()
    assert [len(call.result().data) for call in calls] == [1] * 60
    assert len(customer.sent) == len(customer.jobs()) == customer.billed == 60


def test_results_that_never_arrive_are_neither_billed_nor_readable(customer):
    customer.client = customer.client.with_options(max_retries=0)
    with pytest.raises(openai.APIError):
        customer.embed("words", TEXTS, after=lambda: False, timeout=0.2)
    [waiting] = wait_until(customer.jobs, "the job")
    wait_until(lambda: '"status": 504' in customer.service.stack.log.read_text(), "the API")
    customer.service.run(customer.service.claim())
    assert (quota(customer.http)["reserved"], results(customer.http, waiting["id"])) == (2, [])
    customer.service.work()
    assert (customer.billed, job(customer.http, waiting["id"])["queries"]) == (0, 0)
    for form in ("json", "jsonl"):
        path = f"/v1/jobs/{waiting['id']}/results?format={form}"
        assert "features" not in customer.http.get(path).text
    customer.service.change(accounts.set_quotas, customer.name, queries=1)
    with pytest.raises(openai.RateLimitError):
        customer.embed("words", TEXTS)
    customer.service.change(accounts.set_quotas, customer.name, queries=2)
    assert len(customer.embed("words", TEXTS).data) == 2
    assert (customer.billed, len(customer.jobs())) == (2, 1)


def test_errors_have_openais_shape_and_cost_nothing(customer):
    for model, given, fields, param, words in [
        ("tiny", [*URIS, "data:image/png;base64,AAAA"], {}, "input", "input 2:"),
        ("tiny", [URIS[0], "a cat"], {}, "input", "input 1 is not"),
        ("words", [[1, 2], [3]], {}, "input", "token arrays"),
        ("words", [1, 2], {}, "input", "check_embedding_ctx_length=False"),
        ("words", ["a"], {"extra_body": {"modality": "image"}}, "modality", "takes text"),
        ("words", ["a", ""], {}, "input", "not empty"),
        ("words", ["a"] * 2049, {}, "input", "2,048"),
        ("tiny", URIS, {"dimensions": 2}, "dimensions", f"gives {DIMENSION}"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words) as caught:
            customer.embed(model, given, **fields)
        assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")
    assert customer.jobs() == []
    customer.service.change(accounts.set_quotas, customer.name, queries=1)
    stranger, sent = customer.client.with_options(api_key="wrong"), len(customer.sent)
    for call, error, code in [
        (lambda: customer.embed("absent", "a"), openai.NotFoundError, "model_not_found"),
        (lambda: customer.embed("words", TEXTS), openai.RateLimitError, "insufficient_quota"),
        (stranger.models.list, openai.AuthenticationError, "invalid_api_key"),
    ]:
        with pytest.raises(error) as caught:
            call()
        assert caught.value.code == code
    assert (customer.billed, len(customer.sent)) == (0, sent + 3)


@pytest.mark.parametrize("servers", ["embedded"], indirect=True)
def test_langchain_works_with_the_manual_s_settings(service, tmp_path):
    from langchain_openai import OpenAIEmbeddings

    save_encoder(encoder := random_encoder("pooled"), tmp_path / "words")
    service.stack.add_encoder("words", tmp_path / "words")
    long = "film " * (encoder.lexicon.max_words + 1)
    with service.serving(), openai.DefaultHttpxClient(trust_env=False) as http:
        embeddings = OpenAIEmbeddings(
            model="words",
            base_url=f"{service.stack.url}/v1",
            api_key=service.stack.key("alice"),
            check_embedding_ctx_length=False,
            http_client=http,
        )
        np.testing.assert_array_equal(embeddings.embed_documents(TEXTS), encoder.features(TEXTS))
        assert embeddings.embed_query(TEXTS[0]) == encoder.features(TEXTS)[0].tolist()
        with pytest.raises(openai.BadRequestError, match="truncate"):
            embeddings.embed_query(long)
        embeddings.model_kwargs = {"extra_body": {"truncate": True}}
        assert embeddings.embed_query(long) == encoder.features([long])[0].tolist()


@pytest.mark.parametrize("servers", ["embedded"], indirect=True)
def test_the_rate_limit_has_openais_shape_and_says_when_to_return(make_service):
    alice = make_service(requests_per_minute=1).http("alice")
    _, limited = (alice.get("/v1/models") for _ in range(2))
    assert (limited.status_code, limited.json()["error"]["code"]) == (429, "rate_limit_exceeded")
    assert int(limited.headers["Retry-After"]) > 0
