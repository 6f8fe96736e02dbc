# ruff: noqa: F401
from tests.service.conftest import alice, make_service, real_servers, servers, service, tiny
