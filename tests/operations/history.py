"""Giving a service something to report, in the same way as real use would."""

import secrets
from datetime import timedelta
from types import SimpleNamespace

from db.customers import accounts, usage, webhooks
from db.database import now
from tests.hosted.heads import head_file, host
from tests.service.stepped import inputs, submit, upload
from tests.support.tiny import random_images

HOOK = "http://127.0.0.1:9/hook?token=hush"  # never called: these services run no scheduler


def bill(service, account, queries, days_ago=0, seconds=1.0):
    with service.database.writing() as connection:
        job = SimpleNamespace(
            id=secrets.token_hex(8),
            account_id=accounts.ensure_account(connection, account),
            **{"key_id": "key_old", "encoder": "tiny", "kind": "features", "method": None},
            parent_id=None,
        )
        usage.record_usage(connection, job, 0, queries, seconds, now() - timedelta(days_ago))


def fail_job(service, account, input_id="broken", **body):
    job_id = submit(service.http(account), inputs=[{"id": input_id, "image": "AAAA"}], **body)
    service.work()
    return job_id


def fail_webhook(service, account, error, retry_seconds=()):
    """A failed job, whose event then meets this error."""
    job_id = fail_job(service, account, webhook_url=HOOK)
    with service.database.writing() as connection:
        event = webhooks.claim_event(connection, accounts.ensure_account(connection, account), 60)
        webhooks.record_attempt(connection, event, None, error, retry_seconds)
    return job_id


def belongings(service, account):
    """The id of one of each thing that an account can own, by the route that lists it."""
    http = service.http(account)
    job_id = submit(http, inputs=inputs(2), webhook_url=HOOK)
    service.work()
    [delivery] = http.get("/v1/webhooks/deliveries", params={"job": job_id}).json()["data"]
    return {
        "/v1/jobs": job_id,
        "/v1/classifiers": host(http, f"head-of-{account}", head_file(service)),
        "/v1/models": service.copy_encoder("tiny", f"only-{account}", accounts=[account]),
        "/v1/uploads": upload(http, random_images(3)),
        "/v1/webhooks/deliveries": delivery["id"],
        "/v1/admin/accounts": account,
        "/v1/admin/keys": service.change(accounts.create_key, account)[0],
    }
