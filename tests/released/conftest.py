from contextlib import closing

import pytest

from benchmarks.support.released import export
from tests.service.conftest import real_servers, servers
from tests.service.stepped import SteppedService
from tests.support.receiver import Receiver
from tests.support.stack import Stack

pytest.register_assert_rewrite("tests.released.compare", "tests.released.homes")

from tests.released import homes  # noqa: E402
from tests.released.release import SECOND  # noqa: E402

__all__ = ["real_servers", "servers"]


@pytest.fixture(scope="session")
def released_code(require, tmp_path_factory):
    def folder_of(release):
        folder, commit = tmp_path_factory.mktemp("released"), release.commit
        require(export(folder, commit), f"this checkout's history lacks the commit {commit}")
        return folder

    return folder_of


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="package")
def second_service(tmp_path_factory):
    """The home of ef1a60e, upgraded and served."""
    home = tmp_path_factory.mktemp("home")
    homes.upgrade_sqlite(SECOND, home)
    with closing(SteppedService(Stack(home))) as service, service.serving():
        yield service
