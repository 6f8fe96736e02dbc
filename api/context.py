"""What a request can reach: the service's parts, and who is calling."""

from dataclasses import dataclass

from celery import Celery
from flask import current_app, g

from api.capacity import Shares, WaitingRoom
from api.rate_limit import RateLimit
from db.customers.accounts import Caller
from db.database import Database
from tasks.config import Config


@dataclass(frozen=True)
class Parts:
    config: Config
    database: Database
    celery: Celery
    waiting_room: WaitingRoom
    rate_limit: RateLimit
    threads: Shares
    spooled_bytes: Shares


def parts() -> Parts:
    return current_app.extensions["reaas"]


def caller() -> Caller:
    return g.caller
