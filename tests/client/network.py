"""A network between a real client and the real service, on which things go wrong."""

import httpx


class Network(httpx.HTTPTransport):
    """`before` may answer in the service's place; `after` may lose the service's answer."""

    def __init__(self, client, before=None, after=None):
        super().__init__()
        self.before, self.after = before, after
        self.seen = []
        client.transport._http._transport = self
        client.transport._http._mounts = {}

    def handle_request(self, request):
        self.seen.append(f"{request.method} {request.url.path}")
        if self.before and (response := self.before(request)):
            return response
        response = super().handle_request(request)
        response.read()
        if self.after:
            self.after(request)
        return response
