"""An account's jobs, usage and secret."""

from collections.abc import Iterator
from datetime import date

from reaas import schemas
from reaas.sdk.calls.connection import Connection
from reaas.sdk.jobs import Job, find_job


class AccountCalls(Connection):
    def job(self, *ids: str) -> Job:
        """Find a job again. Several ids are read as one request, in the order given."""
        return find_job(self.transport, self.progress, ids)

    def jobs(self, status: str | None = None) -> Iterator[schemas.Job]:
        """Yield the account's jobs, newest first."""
        query = {"status": status} if status else {}
        while True:
            page = self.transport.fetch(schemas.JobList, "GET", "/v1/jobs", params=query)
            yield from page.data
            if page.next is None:
                return
            query["cursor"] = page.next

    def usage(
        self, start: date | str | None = None, end: date | str | None = None, by: str = "kind,day"
    ) -> list[schemas.UsageRow]:
        query = {name: str(day) for name, day in (("from", start), ("to", end)) if day}
        return self.transport.fetch(
            schemas.Usage, "GET", "/v1/usage", params={**query, "by": by}
        ).data

    def webhook_secret(self) -> str:
        return self.transport.fetch(schemas.WebhookSecret, "GET", "/v1/webhooks/secret").secret
