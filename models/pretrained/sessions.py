"""Running ONNX with onnxruntime. As a program, it tries a network once, away from its caller."""

import json
import logging
import resource
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from models.encoder import EncoderError

TRIAL_SECONDS, TRIAL_BYTES = 60, 8 << 30


class Feed(NamedTuple):
    """How one channels x height x width image becomes the network's input."""

    dtype: str
    channels_last: bool
    # The input's shape. A network with a fixed batch gets that many copies of the image.
    layout: Sequence[int]

    def run(self, session: Any, image: np.ndarray) -> np.ndarray:
        image = image.transpose(1, 2, 0) if self.channels_last else image
        batch = np.broadcast_to(image.reshape(self.layout[1:]), self.layout).astype(self.dtype)
        (output,) = session.run(None, {session.get_inputs()[0].name: batch})
        return output[0] if output.shape[:1] == (len(batch),) else output


def open_session(network: bytes, threads: int, gpu: int | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers: list[Any] = ["CPUExecutionProvider"]
    if gpu is not None and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": gpu, "use_tf32": 0}))
    session = onnxruntime.InferenceSession(network, options, providers, enable_fallback=False)
    # onnxruntime also drops a provider whose libraries do not load.
    if gpu is not None and "CUDAExecutionProvider" not in session.get_providers():
        logging.getLogger(__name__).warning(
            "this ONNX encoder runs on the CPU, and leaves the GPU idle: install an "
            "onnxruntime-gpu that fits this machine's CUDA, in place of onnxruntime"
        )
    return session


def try_network(network: bytes, shape: Sequence[int], feed: Feed) -> None:
    """A damaged graph can crash onnxruntime, fill the memory or never end."""
    command = [sys.executable, "-P", "-m", __name__, json.dumps([shape, feed])]
    try:
        trial = subprocess.run(command, input=network, capture_output=True, timeout=TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        raise EncoderError(f"one image takes more than the limit of {TRIAL_SECONDS} s") from None
    if trial.returncode:
        raise EncoderError(" ".join(trial.stdout.decode().split())[:300] or "it crashes")


if __name__ == "__main__":
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if ceiling == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (TRIAL_BYTES, TRIAL_BYTES))
    image_shape, fields = json.loads(sys.argv[1])
    try:
        Feed(*fields).run(open_session(sys.stdin.buffer.read(), 1), np.full(image_shape, 0.5))
    except Exception as error:
        print(error)
        sys.exit(1)
