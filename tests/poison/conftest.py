import pytest

from models.files import save_encoder
from tests.client.conftest import Service, client, command
from tests.client.digits import image_encoders
from tests.edits.texts import VOCABULARY
from tests.pretrained.folders import text_folder
from tests.support.stack import running_stack
from tests.text.encoders import random_encoder

__all__ = ["client", "command"]


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    """`flat` and `words` are small encoders, and the defaults; `tiny` is a random BERT."""
    home = tmp_path_factory.mktemp("poison")
    save_encoder(image_encoders()["flat"], home / "flat")
    save_encoder(random_encoder("pooled"), home / "words")
    encoders = {name: home / name for name in ("flat", "words")}
    encoders["tiny"] = text_folder(home / "tiny", words=VOCABULARY)
    with running_stack(home, encoders=encoders) as stack:
        yield Service(stack)
