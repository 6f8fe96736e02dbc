from tests.service.conftest import alice, make_service, real_servers, servers, service, tiny

__all__ = ["alice", "make_service", "real_servers", "servers", "service", "tiny"]
