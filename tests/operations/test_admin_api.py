import csv
import io

from db.database import now
from tests.operations.history import bill
from tests.service.stepped import inputs, refusal, submit


def test_the_admin_report_has_every_account_and_names_stay_text_in_csv(service):
    for count, account in enumerate(["<b>", "=1+1", 'a,"b'], 1):
        submit(service.http(account), inputs=inputs(count))
    service.work()
    bill(service, "=1+1", 100, days_ago=2)
    admin, today = service.http("root", admin=True), {"by": "account", "from": str(now().date())}

    rows = admin.get("/v1/admin/usage", params={"by": "account"}).json()["data"]
    assert {row["account"]: row["queries"] for row in rows} == {"<b>": 1, "=1+1": 102, 'a,"b': 3}
    text = admin.get("/v1/admin/usage", params=today | {"format": "csv"}).text
    table = [row[:2] for row in csv.reader(io.StringIO(text))]
    assert table == [["account", "queries"], ["<b>", "1"], ["'=1+1", "2"], ['a,"b', "3"]]
    assert admin.get("/v1/usage").json()["data"] == []


def test_a_key_works_from_its_creation_to_its_revocation_and_is_shown_once(service):
    admin = service.http("root", admin=True)
    made = admin.post("/v1/admin/keys", json={"account": "carol"})
    assert made.status_code == 201
    key = made.json()
    carol = {"Authorization": f"Bearer {key.pop('key')}"}
    assert admin.get("/v1/account", headers=carol).json()["name"] == "carol"
    refusal(admin.get("/v1/admin/keys", headers=carol), 403, "forbidden")
    assert admin.get("/v1/admin/keys?account=carol").json() == {"data": [key]}

    for _ in range(2):
        assert admin.delete(f"/v1/admin/keys/{key['id']}").status_code == 204
    refusal(admin.get("/v1/account", headers=carol), 401, "unauthorized")
    listed = admin.get("/v1/admin/keys").json()["data"]
    assert [(row["admin"], bool(row["revoked_at"])) for row in listed] == [
        (True, False),
        (False, True),
    ]

    refusal(admin.delete("/v1/admin/keys/key_none"), 404, "not_found")
    for body in ({"account": " "}, {"account": "x" * 101}, {"account": "x", "admin": "no"}):
        refusal(admin.post("/v1/admin/keys", json=body), 422, "invalid_request")
    assert service.count("keys") == 2
