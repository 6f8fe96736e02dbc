import json
import re
import secrets
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from service.settings import Settings
from service.supervisor import stop
from tests.operations.compose import (
    ROOT,
    ComposedPostgres,
    ComposedRedis,
    ComposedS3,
    Composition,
    compose_config,
)
from tests.operations.test_metrics import samples
from tests.service.stepped import inputs
from tests.support.servers import servers_installed, wait_until

PASSWORDS = {name: secrets.token_hex(24) for name in ("POSTGRES_PASSWORD", "REDIS_PASSWORD")}
S3_SECRET = secrets.token_hex(24)
PARTS = ("api", "scheduler", "worker")


@pytest.fixture(scope="module", autouse=True)
def _compose(require):
    require(shutil.which("docker-compose"), "docker-compose is not installed")


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    profiles = ["--profile", "gpu", "--profile", "second-gpu", "--profile", "s3"]
    settings = {"REAAS_METRICS_TOKEN": "sesame", "REAAS_WORKER_PROCESSES": "1"}
    example = (ROOT / ".env.example").read_text()
    settings |= dict(re.findall(r"^# (REAAS_BLOB_URL|AWS_\w+)=(.*)", example, re.MULTILINE))
    assert settings["AWS_ENDPOINT_URL"] == "http://s3:8333"
    settings["AWS_SECRET_ACCESS_KEY"] = S3_SECRET
    return compose_config(tmp_path_factory.mktemp("compose"), *profiles, **PASSWORDS, **settings)


@pytest.mark.parametrize("missing", PASSWORDS)
def test_there_is_no_default_password(tmp_path, missing):
    given = {name: value for name, value in PASSWORDS.items() if name != missing}
    with pytest.raises(ValueError, match=r"set it in \.env"):
        compose_config(tmp_path, **given)


def test_only_the_api_is_published_and_each_gpu_has_one_process(services):
    published = {name: part["ports"] for name, part in services.items() if "ports" in part}
    assert published == {"api": ["127.0.0.1:8000:8000/tcp"]}
    assert [name for name, part in services.items() if "healthcheck" not in part] == ["migrate"]
    devices = []
    for part in (part for part in services.values() if "deploy" in part):
        [device] = part["deploy"]["resources"]["reservations"]["devices"]
        devices.append((device["device_ids"], part["command"], part["environment"]["REAAS_DEVICE"]))
    assert devices == [
        (["0"], ["worker", "--queue", "search"], "cuda"),
        (["1"], ["worker", "--queue", "search"], "cuda"),
    ]
    written = (ROOT / "docker-compose.yml").read_text() + (ROOT / ".env.example").read_text()
    assert {name.lower() for name in re.findall(r"REAAS_(\w+)", written)} <= {
        *Settings.model_fields
    }


def test_the_image_gets_every_package_and_the_makefiles_auto_lirpa_and_is_not_root():
    dockerfile, makefile = ((ROOT / name).read_text() for name in ("Dockerfile", "Makefile"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    let_in = set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert let_in == {*packages, project["project"]["readme"], "pyproject.toml", "constraints.txt"}
    assert re.search(r"--no-deps auto_LiRPA==\S+", makefile)[0] in dockerfile
    assert int(re.findall(r"^USER (\d+)", dockerfile, re.MULTILINE)[-1]) > 0
    assert "ENV TORCH_DISABLE_NATIVE_JIT=1" in dockerfile.rpartition("FROM")[2]  # it has no gcc
    [volume] = re.findall(r"^VOLUME (.+)", dockerfile, re.MULTILINE)
    home = Settings.model_fields["home"].default_factory()
    assert Path(volume).relative_to("/home/reaas") == home.relative_to(Path.home())
    assert re.search(rf"^USER .*^RUN mkdir [^\n]*{volume}$.*^VOLUME", dockerfile, re.M | re.S)
    assert 'ENTRYPOINT ["reaas-server"]' in dockerfile


def test_the_files_commands_settings_and_health_checks_make_a_working_service(
    services, require, tmp_path
):
    require(servers_installed(), "redis-server or PostgreSQL is not installed")
    require(ComposedS3.program and shutil.which("wget"), "SeaweedFS or wget is not installed")
    with (
        ComposedS3(services["s3"]) as s3,
        ComposedPostgres(services["postgres"]) as postgres,
        ComposedRedis(services["redis"]) as redis,
    ):
        stack = Composition(services, postgres, redis, s3, tmp_path)
        try:
            assert stack.start("migrate").wait() == 0, stack.log.read_text()
            stack.log.unlink()
            assert "no API is ready" in stack.check("api").stderr
            assert "no worker on this machine" in stack.check("worker").stderr
            for name in PARTS:
                stack.start(name)
            key = stack.execute("api", "reaas-server keys create alice")
            with httpx.Client(base_url=stack.url, timeout=120, trust_env=False) as http:
                use(http, key)
            assert any("/blobs/inputs-" in name for name in s3.names("s3://reaas"))
            assert [stack.check(name).returncode for name in PARTS] == [0, 0, 0]
        finally:
            stop(list(stack.processes.values()), 30)
    assert [stack.processes[name].returncode for name in PARTS] == [0, 0, 0]
    log = stack.log.read_text()
    assert not [
        secret for secret in (key, "sesame", S3_SECRET, *PASSWORDS.values()) if secret in log
    ]
    assert [line for line in map(json.loads, log.splitlines()) if line["level"] == "error"] == []


def use(http, key):
    ready = {"status": "ok", "broker": True, "queues_served": ["quick", "search"]}
    wait_until(lambda: http.get("/readyz").json() == ready, "every part", 120, 0.5, httpx.HTTPError)
    headers = {"Authorization": f"Bearer {key}", "Prefer": "wait=60"}
    body = {"inputs": inputs(2), "feature_radii": [0.1, 0.2]}
    results = http.post("/v1/f2iperturb", json=body, headers=headers).json()["results"]["data"]
    assert 0 < results[0]["radius"] < results[1]["radius"]

    with ThreadPoolExecutor(
        20
    ) as pool:  # new connections, which reach both of gunicorn's processes
        list(pool.map(lambda _: http.get("/healthz", headers={"Connection": "close"}), range(60)))
    metrics = samples(http.get("/metrics", headers={"Authorization": "Bearer sesame"}))
    assert metrics["reaas_http_request_seconds_count", "GET /healthz", "200"] == 60
    assert metrics["reaas_queries_total", "f2iperturb"] == 2
    assert metrics["reaas_worker_processes", "search"] == 1
