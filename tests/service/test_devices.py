"""A GPU's faults, without a GPU. torch's `meta` device takes tensors and can compute nothing."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from celery import signals
from structlog.testing import capture_logs

from models import training
from models.encoder import EncoderError
from models.files import Backend, load_encoder
from reaas.errors import ReaasError
from workers import device, worker


@pytest.mark.parametrize(
    ("where", "fault"),
    [
        ("cuda", torch.AcceleratorError("CUDA error: an illegal memory access was encountered")),
        ("cuda", RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED")),
        ("cpu", RuntimeError("DefaultCPUAllocator: can't allocate memory")),
    ],
)
def test_a_fault_of_the_machine_is_not_blamed_on_the_file(tiny, monkeypatch, where, fault):
    read = Backend.read

    def fail_there(backend, tensors, header, device):
        if device.type == where:
            raise fault
        return read(backend, tensors, header, device)

    monkeypatch.setattr(Backend, "read", fail_there)
    with pytest.raises(RuntimeError, match=str(fault)) as failure:
        load_encoder(tiny, where)
    assert not isinstance(failure.value, ReaasError)  # which would fail the chunk's inputs
    with pytest.raises(EncoderError, match="damaged"):
        load_encoder(tiny.read_bytes()[:-9], where)


@pytest.mark.parametrize(("name", "exits"), [("cpu:0", []), ("meta", [1])])
def test_a_child_whose_device_is_dead_ends_before_it_takes_a_chunk(monkeypatch, name, exits):
    monkeypatch.setattr(worker, "os", SimpleNamespace(_exit=(codes := []).append))
    task = mock.Mock(**{"app.conf.reaas_device": name})
    signals.task_prerun.send(sender=task, task=task)
    assert codes == exits


def test_a_gpu_that_torch_cannot_use_is_reported_in_torchs_words(monkeypatch):
    old = "import sys; sys.exit('The NVIDIA driver on your system is too old')"
    with pytest.raises(ReaasError, match=r"device 'meta': .*meta tensors"):
        device.choose_device("meta")
    monkeypatch.setattr(device, "_PROBE", old)
    monkeypatch.setattr(device.shutil, "which", lambda _: "nvidia-smi")
    with capture_logs() as logs:
        assert device.choose_device("auto") == "cpu"
    assert "too old" in logs[0]["error"]


def test_a_step_is_recorded_and_replayed_on_the_trainings_own_gpu(monkeypatch):
    current, seen = ["cuda:0"], []

    @contextmanager
    def switch(device):
        current.append(str(device))
        yield
        current.pop()

    def note(*_, **__):
        seen.append(current[-1])
        return mock.MagicMock(replay=note)

    fakes = dict.fromkeys(("Stream", "CUDAGraph", "current_stream", "graph"), note)
    with mock.patch.multiple(torch.cuda, device=switch, stream=nullcontext, **fakes):
        advance = training._Replayed(note, torch.device("cuda:1"))
        for _ in range(5):
            advance()
    assert set(seen) == {"cuda:1"}
