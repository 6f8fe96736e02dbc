"""An account that keeps jobs of every kind in flight, and knows what each should give."""

import io
import itertools
import tempfile
from pathlib import Path

import httpx
import jwt
import numpy as np

from benchmarks.support.servers import wait_until
from benchmarks.support.tiny import DIMENSION, coloured_images, npz_bytes, png_input, random_images
from reaas import verify_webhook

JOBS_IN_FLIGHT = 2
FAINT_NOISE = 1e-6  # so that a draw still shows which input it is of


def linear_head(encoder_digest, certifier, **settings):
    import torch

    from reaas.bounds import Graph, Linear
    from reaas.certification.head import Head

    weight = torch.randn(3, DIMENSION, generator=torch.Generator().manual_seed(0)).double()
    graph = Graph.chain([DIMENSION], [Linear(weight, -weight.mean(dim=1) / 4)])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "head"
        Head("linear", certifier, list("abc"), graph, settings=settings).save(file, encoder_digest)
        return file.read_bytes()


class Tenant:
    """It retries as a careful client does, under the same idempotency key."""

    def __init__(self, stack, account, seed, webhook_url):
        self.http, self.webhook_url = stack.http(account), webhook_url
        self.jobs, self.embedded = {}, {}  # by job id: its request's number; its vectors
        self._keys = map(str, itertools.count())
        self._images = random_images(400, seed)
        [encoder] = self.send("GET", "/v1/encoders").json()["data"]
        for name, settings in (("margin", {}), ("noise", {"sigma": 0.05, "radius": 0.02})):
            head = linear_head(encoder["digest"], name, **settings)
            self.send("PUT", f"/v1/classifiers/{name}", content=head)
        upload, photos = self.upload(), [*map(png_input, self._images[:4])]
        inline = [*photos, {"image": "bm8gaW1hZ2U="}]
        images, labels = coloured_images(16, seed)
        signs = self.post("uploads", content=npz_bytes(images, labels=labels)).json()["id"]
        radii = [None if i % 7 == 0 else 0.1 + i / 400 for i in range(400)]
        self.requests = [
            ("features", {"upload": None}),  # a new one each time
            ("f2iperturb", {"upload": upload, "feature_radii": radii, "method": "lipschitz"}),
            ("samples", {"inputs": inline, "sigma": FAINT_NOISE, "counts": [9, None, 90, 1, 5]}),
            ("views", {"inputs": inline, "views": [[], [[0, 0, 0.5, 0.5]], [[0.2, 0.4, 1, 1]]]}),
            ("f2iperturb", {"inputs": inline, "feature_radii": [0.5] * 5, "method": "crown"}),
            ("predictions", {"inputs": inline, "classifier": "margin", "method": "lipschitz"}),
            ("predictions", {"inputs": inline, "classifier": "noise", "max_draws": 100}),
            ("verifications", {"inputs": photos, "negatives": 2, "verifier": "lipschitz"}),
            ("trainings", {"upload": signs, "threat": "sticker", "split": 0.25}),
        ]
        self._training = len(self.requests) - 1  # one is always in flight, beside the others
        self._rounds = (turn % self._training for turn in itertools.count(3 * seed))
        uris = [f"data:image/png;base64,{photo['image']}" for photo in photos]
        self._embeddings = {"model": encoder["name"], "input": uris}
        self.secret = self.send("GET", "/v1/webhooks/secret").json()["secret"]

    def send(self, method, path, **options):
        def attempt():
            response = self.http.request(method, path, **options)
            assert response.status_code in (503, 504) or response.is_success, response.text
            return response.is_success and response

        return wait_until(attempt, path, 300, 0.3, httpx.TransportError)

    def post(self, route, **options):
        key = {"Idempotency-Key": next(self._keys)}
        return self.send("POST", f"/v1/{route}", headers=key, **options)

    def upload(self):
        return self.post("uploads", content=npz_bytes(self._images)).json()["id"]

    def submit(self, number=None):
        number = next(self._rounds) if number is None else number
        route, body = self.requests[number]
        fresh = {"upload": self.upload()} if route == "features" else {}
        named = {"classifier": f"trained-{len(self.jobs)}"} if route == "trainings" else {}
        job_id = self.post(
            route, json=body | fresh | named | {"webhook_url": self.webhook_url}
        ).json()["id"]
        self.jobs[job_id] = number
        if fresh:  # the job must keep it alive
            self.delete_upload(fresh["upload"])
            answer = self.post("embeddings", json=self._embeddings)
            vectors = [item["embedding"] for item in answer.json()["data"]]
            self.embedded[answer.headers["X-Job-Id"]] = vectors
        return job_id

    def delete_upload(self, upload_id):
        def attempt():  # a 404 answers the repeat of a request whose answer was lost
            return self.http.delete(f"/v1/uploads/{upload_id}").status_code in (204, 404)

        wait_until(attempt, "the upload to go", 300, 0.3, httpx.TransportError)

    def ended(self, job_id):
        def look():
            wait = {"Prefer": "wait=5, return=minimal"}
            job = self.send("GET", f"/v1/jobs/{job_id}", headers=wait).json()
            return job["finished_at"] and job

        return wait_until(look, job_id, 900)

    def results(self, job_id):
        content = self.send("GET", f"/v1/jobs/{job_id}/results?format=npz").content
        return dict(np.load(io.BytesIO(content)))

    def run_undisturbed(self):
        ids = [self.submit(number) for number in range(len(self.requests))]
        self.expected = {self.jobs[job]: (self.ended(job), self.results(job)) for job in ids}

    def keep_busy(self, until):
        flying = [self.submit() for _ in range(JOBS_IN_FLIGHT)]
        training = self.submit(self._training)
        while not until.is_set():
            if self.send("GET", f"/v1/jobs/{training}").json()["finished_at"]:
                training = self.submit(self._training)
            self.ended(flying.pop(0))
            flying.append(self.submit())

    def check(self, receiver):
        """Return how many queries the results are worth."""
        for job_id in self.jobs:
            self.ended(job_id)
        keys = jwt.PyJWKSet.from_dict(self.send("GET", "/.well-known/jwks.json").json())
        queries = sum(self._check_job(job_id, keys) for job_id in self.jobs)
        for vectors in self.embedded.values():
            np.testing.assert_allclose(vectors, self.expected[0][1]["features"][:4], 1e-5, 1e-6)
            queries += len(vectors)
        wait_until(lambda: self.jobs.keys() <= receiver.events().keys(), "every webhook", 120)
        newest = next(reversed(self.jobs)).encode()
        _, headers, body = next(sent for sent in receiver.requests[::-1] if newest in sent[2])
        assert verify_webhook(body, headers, self.secret).type == "job.succeeded"
        account = self.send("GET", "/v1/account").json()["quotas"]["queries"]
        assert (account["used"], account["reserved"]) == (queries, 0)
        return queries

    def _check_training(self, job):
        """It paid only for what its pipeline used, and hosted the head of its report, once."""
        summary = job["summary"]
        assert job["queries"] == summary["queries_spent"]["total"]
        hosted = self.send("GET", f"/v1/classifiers/{summary['hosted_as']}").json()
        assert hosted["versions"] == [summary["classifier_digest"]]
        report = self.send("GET", f"/v1/jobs/{job['id']}/report").text
        assert summary["classifier_digest"] in report

    def _check_job(self, job_id, keys):
        job, found = self.ended(job_id), self.results(job_id)
        first, expected = self.expected[self.jobs[job_id]]
        assert (job["status"], job["counts"]) == ("succeeded", first["counts"]), job
        for index, token in enumerate(found.pop("certificate", np.array([])).tolist()):
            if index not in found["error_index"]:
                key = keys[jwt.get_unverified_header(token)["kid"]]
                claims = jwt.decode(token, key, ["EdDSA"])
                signed = claims["job"], claims["index"], claims["radius"]
                assert signed == (job_id, index, found["radius"][index])
        if "noise" in found.get("method", ()):  # its draws, and so its radii, differ every time
            assert job["queries"] == np.nansum(found["draws"]) > 0
            return job["queries"]
        assert job["queries"] == first["queries"]
        if job["kind"] == "trainings":
            self._check_training(job)
            np.testing.assert_allclose(found.pop("confidence"), expected["confidence"], atol=1e-3)
        for name, values in found.items():
            if values.dtype.kind == "f":  # a split chunk searches in other company
                tolerance = 1e-2 if job["method"] == "crown" else 1e-6
                noise = 100 * FAINT_NOISE if name == "samples" else 1e-7
                np.testing.assert_allclose(values, expected[name], tolerance, noise)
            else:
                np.testing.assert_array_equal(values, expected[name])
        return job["queries"]
