"""Head files with random weights, and putting them to work."""

import json
import tempfile
from itertools import pairwise
from pathlib import Path

import httpx
import safetensors.torch
import torch

import reaas
from db.catalog import encoders
from reaas.bounds import Graph, Linear, ReLU
from reaas.certification.head import Head
from reaas.certification.methods.edits.votes import word_offsets
from tests.service.stepped import job, results, submit

CLASSES = ["cat", "=dog", "émeu"]


def served(service, name="tiny"):
    return next(it for it in service.change(encoders.served_encoders) if it.name == name)


def random_head(dimension, certifier="margin", hidden=(), between=ReLU, seed=0, **fields):
    generator, layers = torch.Generator().manual_seed(seed), []
    for before, after in pairwise([dimension, *hidden, len(CLASSES)]):
        weight = torch.randn(after, before, generator=generator, dtype=torch.float64)
        layers += [Linear(weight, -weight.mean(dim=1) / 4), between()]
    return Head("test", certifier, CLASSES, Graph.chain([dimension], layers[:-1]), **fields)


def guarded_head(**settings):
    """Each "bad" casts a whole vote for "spam", each "film" half of one, and other words none."""
    layer = Linear(torch.zeros(2, 3).double(), torch.tensor([30.0, -30.0]).double())
    offsets = word_offsets(["bad", "film"], torch.tensor([[-60.0, 60.0], [-30.0, 30.0]]))
    settings = {"tokeniser": 3, "guard": "spam", "threshold": 2.75} | settings
    graph = Graph.chain([3], [layer])
    return Head("test", "edits", ["ham", "spam"], graph, settings, tensors=offsets)


def file_of(head, encoder_digest):
    with tempfile.TemporaryDirectory() as folder:
        head.save(Path(folder) / "head", encoder_digest)
        return (Path(folder) / "head").read_bytes()


def head_file(service, encoder="tiny", **options):
    row = served(service, encoder)
    return file_of(random_head(row.facts.dimension, **options), row.digest)


def altered(content, change):
    """`change` takes the header and the tensors, and alters them in place."""
    length = int.from_bytes(content[:8], "little")
    header = json.loads(json.loads(content[8 : 8 + length])["__metadata__"]["reaas_head"])
    tensors = safetensors.torch.load(content)
    change(header, tensors)
    return safetensors.torch.save(tensors, {"reaas_head": json.dumps(header)})


def host(http, name, content):
    response = http.put(f"/v1/classifiers/{name}", content=content)
    assert response.is_success, response.text
    return name


def predict(service, http, classifier, **body):
    """The finished job and its results."""
    job_id = submit(http, "predictions", classifier=classifier, **body)
    service.work()
    return job(http, job_id), results(http, job_id)


def sdk_of(service, account):
    """A real client of the service in this process, whose jobs run when they are waited on."""
    room, client = service.parts.waiting_room, reaas.Client("http://x", service.stack.key(account))
    wait = type(room).wait

    def work_then_wait(*arguments):
        service.work()
        return wait(room, *arguments)

    room.wait = work_then_wait
    client.transport._http._transport = httpx.WSGITransport(service.app)
    client.transport._http._mounts = {}
    return client
