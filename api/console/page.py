"""A customer's usage, jobs, keys, webhooks and storage."""

from typing import Any

from flask import Response

from api.access import acting
from api.console.classifiers import add_classifier_pages
from api.console.trainings import add_training_pages
from api.pages.area import Area, closed_routes, done
from api.pages.jobs import add_job_pages
from api.pages.keys import add_key_pages
from api.pages.layout import show
from api.pages.usage import InMonth, MonthView, month_file, read_month
from api.pages.webhooks import add_webhook_pages
from api.results import ResultsQuery, get_results
from api.routing import ById, caller, parts
from db.customers import quotas, webhooks
from db.operations import overview
from db.queue import jobs, lifecycle
from db.storage import uploads

LATEST, LARGEST = 5, 10
MENU = {
    "Overview": "",
    "Jobs": "/jobs",
    "Classifiers": "/classifiers",
    "Keys": "/keys",
    "Webhooks": "/webhooks",
}

routes = closed_routes(Area("console", MENU), __name__)
add_job_pages(routes)
add_key_pages(routes)
add_webhook_pages(routes)
add_classifier_pages(routes)
add_training_pages(routes)


@routes.get("")
def show_overview(query: MonthView) -> Response:
    with parts().database.reading() as connection:
        facts = read_month(connection, caller().account_id, query)
        latest, _ = overview.find_jobs(connection, LATEST, account=caller().account)
    limited = [quota for _, quota in facts["quotas"] if quota.limit is not None]
    is_used_up = any(quota.used >= quota.limit for quota in limited)
    return show("console/overview.html", jobs=latest, is_used_up=is_used_up, **facts)


@routes.get("/usage.csv")
def download_usage(query: InMonth) -> Response:
    return month_file(query.month, caller().account_id, caller().account)


@routes.get("/jobs/<id>/results")
def download_results(path: ById, query: ResultsQuery) -> Response:
    return get_results(path, query)


@routes.post("/webhooks/deliveries/<id>/replay")
def replay_delivery(path: ById) -> Any:
    with parts().database.writing() as connection:
        delivery = webhooks.replay(connection, caller().account_id, path.id)
    return done(f"The event of {delivery.job_id} will be sent again in a moment.")


@routes.post("/webhooks/secret")
def show_secret() -> Any:
    with parts().database.reading() as connection:
        secret = webhooks.signing_secrets(connection, caller().account_id)[0]
    return done("This secret signs your webhooks.", secret=secret)


@routes.post("/webhooks/secret/rotate")
def rotate_secret() -> Any:
    with acting("console") as actions:
        secret = actions.rotate_secret(caller().account)
    return done(*actions.said, secret=secret)


@routes.get("/storage")
def show_storage() -> Response:
    account_id = caller().account_id
    with parts().database.reading() as connection:
        facts: dict[str, Any] = {
            "standing": quotas.read_standing(connection, account_id),
            "jobs": jobs.largest_jobs(connection, account_id, LARGEST),
            "uploads": uploads.largest_uploads(connection, account_id, LARGEST),
        }
    return show("console/storage.html", limits=parts().config, largest=LARGEST, **facts)


@routes.post("/jobs/<id>/delete")
def delete_job(path: ById) -> Any:
    with parts().database.writing() as connection:
        lifecycle.delete_job(connection, caller().account_id, path.id)
    return done(f"Deleted {path.id} and its results.")


@routes.post("/uploads/<id>/delete")
def delete_upload(path: ById) -> Any:
    with parts().database.writing() as connection:
        uploads.delete_upload(connection, caller().account_id, path.id)
    return done(f"Deleted {path.id}.")
