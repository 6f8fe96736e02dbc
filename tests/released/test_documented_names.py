"""What the user docs of ef1a60e show is still there. Everything else may change."""

import ast
import inspect
from operator import attrgetter

from typer.main import get_command

import models
import reaas
import reaas.bounds
import reaas.cli
import reaas.words
import service.cli
from service.settings import Settings
from tests.released.release import SECOND

# A call shows the arguments that go by position, and those that go by name.
PYTHON = """
reaas.Client(url, api_key, progress=_, retry_seconds=_)
reaas.Client(url=_, api_key=_)
reaas.ReaasError
reaas.certify(train, test, out, client=_, head_from=_)
reaas.train_head(features, labels, head=_, tradeoff=_, seed=_)
reaas.load_head(path)
reaas.verify_certificate(certificate, keys)
reaas.verify_webhook(body, headers, secret)
reaas.words.split_words(text)

client.features(inputs, encoder=_, resume=_)
client.f2iperturb(inputs, feature_radii, encoder=_, method=_, resume=_)
client.samples(inputs, sigma, count, encoder=_, resume=_)
client.samples(inputs, sigma, counts=_)
client.predict(classifier, inputs, radius=_, max_draws=_, method=_, resume=_)
client.verify(images, negatives=_, epsilon=_, verifier=_, classifier=_, labels=_)
client.submit_features(inputs, encoder=_, webhook_url=_, metadata=_)
client.submit_f2iperturb(inputs, feature_radii, attack=_, sign=_, webhook_url=_, metadata=_)
client.submit_samples(inputs, sigma, count, encoder=_)
client.submit_predict(classifier, inputs, radius=_, webhook_url=_, metadata=_)
client.submit_verify(images, webhook_url=_)
client.add_classifier(name, path), client.classifier(name), client.delete_classifier(name)
client.classifiers(), client.signing_keys(), client.webhook_secret()
client.job(id), client.jobs(), client.encoders(), client.account(), client.usage()
client.synonyms(text), client.session(), session.discard_jobs()

job.id, job.ids, job.status, job.wait(timeout), job.cancel(), job.delete(), job.results()
results.ids, results.features, results.values, results.errors, verified.summary
results.column(name), results.save(path)
answers.labels, answers.radii, answers.certificates, answers.queries
answers.save_folder(path, keys)
answer.id, answer.label, answer.radius, answer.threat, answer.failure_probability
answer.draws, answer.certificate, answer.error
head.predict(features, samples=_, alpha=_), head.certify(features)
head.save(path, encoder_digest=_), head.encoder_digest
found.predictions, found.feature_radii, found.failure_probability

models.ImageEncoder(graph), models.save_encoder(encoder, path)
reaas.bounds.Graph.chain(shape, layers), reaas.bounds.AffineLayer
reaas.bounds.Conv(weight, stride=_), reaas.bounds.Linear(weight)
reaas.bounds.Flatten(), reaas.bounds.MaxMin()
"""

# A command's name, its arguments in capitals, and its flags.
COMMANDS = """
reaas certify --train --test --out --data --split --from --radius --encoder --method --limit
reaas certify --head --certifier --tradeoff --seed --samples --alpha --sigma --max-draws
reaas certify --whole-texts --words-from --radii --resize --attack --publish --dry-run
reaas compare DIR --out --radius
reaas classifiers add NAME DIR
reaas classifiers list --json
reaas classifiers delete NAME
reaas predict DATA --classifier --radius --max-draws --method --out
reaas check DIR --keys --inputs
reaas features DATA --out --encoder --webhook --no-wait
reaas verify DATA --out --encoder --verifier --epsilon --negatives --seconds --train --no-attack
reaas verify DATA --limit --resize --seed
reaas seaas --train --test --out --sigma --samples --alpha --no-training-noise --encoder --limit
reaas seaas --resize --dry-run --yes
reaas jobs list
reaas jobs show JOB
reaas jobs cancel JOB
reaas jobs download JOB --out
reaas encoders
reaas synonyms WORD
reaas usage --from --to --by --format

reaas-server up --host --port
reaas-server api --host --port
reaas-server worker --queue
reaas-server scheduler
reaas-server migrate --wait
reaas-server demo --train --test --out --encoder
reaas-server health PART
reaas-server backup FILE
reaas-server restore FILE
reaas-server usage --from --to --by --format
reaas-server keys create ACCOUNT --admin --expires
reaas-server keys list
reaas-server keys revoke ID
reaas-server accounts set ACCOUNT --queries --seconds
reaas-server accounts list
reaas-server accounts suspend ACCOUNT
reaas-server accounts resume ACCOUNT
reaas-server signing rotate
reaas-server signing list
reaas-server blobs move
reaas-server blobs claim
reaas-server encoders add NAME SOURCE --account --terms --mean --std --size --pooling --adapter
reaas-server encoders add NAME SOURCE --output --shape
reaas-server encoders pull NAME --account
reaas-server encoders refresh NAME
reaas-server encoders default NAME
reaas-server encoders retire NAME
reaas-server encoders list
reaas-server adapt ENCODER DATA --out --minutes --noise --size --pooling
reaas-server pretrain DATA --recipe --out --terms --architecture --size --limit --seed --no-flip
reaas-server pretrain DATA --epochs --rate --batch --temperature --spread --no-labels --dimension
reaas-server pretrain DATA --spectral --epsilon --synonyms --robustness --max-words
reaas-server audit white-box ENCODER --train --test --limit --out --certifier --epochs --sigma
reaas-server audit white-box ENCODER --samples --alpha
reaas-server audit steal ENCODER --surrogate --train --test --queries --gamma --kappa --method
reaas-server audit steal ENCODER --epochs --seed --limit
"""

# After REAAS_.
SETTINGS = """
HOME DATABASE_URL DATABASE_CONNECTIONS BROKER_URL BLOB_URL BLOB_GRACE_SECONDS BUNDLED_ENCODERS
DEVICE WORKER_PROCESSES WORKER_THREADS API_PROCESSES API_THREADS CHUNK_SECONDS LEASE_SECONDS
LOADED_ENCODER_BYTES SHUTDOWN_SECONDS LOG_LEVEL METRICS_TOKEN
WEBHOOK_ALLOW WEBHOOK_TIMEOUT_SECONDS WEBHOOK_RETRY_SECONDS
MAX_INPUTS MAX_UPLOAD_BYTES MAX_JSON_BYTES MAX_PIXELS MAX_WORDS MAX_NEGATIVES MAX_INPUT_SECONDS
MAX_STORED_BYTES MAX_HEAD_BYTES MAX_CLASSIFIERS MAX_QUEUED_JOBS MAX_QUEUED_SECONDS
MAX_WAIT_SECONDS REQUESTS_PER_MINUTE RETENTION_DAYS
"""

ROUTES = """
POST /v1/features /v1/f2iperturb /v1/samples /v1/predictions /v1/verifications /v1/embeddings
POST /v1/uploads /v1/synonyms /v1/jobs/ID/cancel
POST /v1/webhooks/secret/rotate /v1/webhooks/deliveries/ID/replay
GET /v1/uploads /v1/uploads/ID /v1/jobs /v1/jobs/ID /v1/jobs/ID/results
GET /v1/classifiers /v1/classifiers/NAME /v1/encoders /v1/models /v1/models/ID /v1/synonyms
GET /v1/account /v1/usage /v1/webhooks/secret /v1/webhooks/deliveries
PUT /v1/classifiers/NAME
DELETE /v1/uploads/ID /v1/jobs/ID /v1/classifiers/NAME

GET /v1/admin/accounts /v1/admin/accounts/NAME /v1/admin/jobs /v1/admin/jobs/ID /v1/admin/keys
GET /v1/admin/log /v1/admin/usage
POST /v1/admin/keys /v1/admin/jobs/ID/cancel
PATCH /v1/admin/accounts/NAME /v1/admin/keys/ID
DELETE /v1/admin/keys/ID

GET / /docs /openapi.json /console /admin /healthz /readyz /metrics /.well-known/jwks.json
"""


def test_what_the_docs_showed_is_still_there(second_service):
    with reaas.Client(second_service.stack.url, SECOND.home["keys"]["alice"]) as client:
        lost = [*lost_python(examples(client))]
    lost += lost_commands()
    lost += [name for name in SETTINGS.split() if name.lower() not in Settings.model_fields]
    routes = second_service.app.url_map.bind("")
    for method, *paths in lines(ROUTES):
        lost += [f"{method} {path}" for path in paths if not routes.test(path, method)]
    assert lost == []


def lines(text):
    return [line.split() for line in text.splitlines() if line]


def examples(client):
    """The objects that PYTHON speaks of."""
    job = client.job(SECOND.home["saved"]["jobs"]["bounded features"]["id"])
    head, results = (
        reaas.load_head(SECOND.stored / "certify/margin/head.safetensors"),
        job.results(),
    )
    images = SECOND.stored / "test/images"
    answers = client.predict("margin", images)
    with client.session() as session:
        return {
            "reaas": reaas,
            "models": models,
            "client": client,
            "session": session,
            "job": job,
            "results": results,
            "verified": client.verify(images, negatives=1, verifier="lipschitz"),
            "answers": answers,
            "answer": answers[0],
            "head": head,
            "found": head.certify(results.features),
        }


def lost_python(objects):
    for line in ast.parse(PYTHON).body:
        for use in getattr(line.value, "elts", [line.value]):
            is_call = isinstance(use, ast.Call)
            first, _, rest = ast.unparse(use.func if is_call else use).partition(".")
            try:
                found = attrgetter(rest)(objects[first])
                if is_call:
                    by_name = {keyword.arg: None for keyword in use.keywords}
                    inspect.signature(found).bind(*use.args, **by_name)
            except (AttributeError, TypeError) as error:
                yield f"{ast.unparse(use)}: {error}"


def lost_commands():
    programs = {"reaas": get_command(reaas.cli.app), "reaas-server": get_command(service.cli.app)}
    for program, *words in lines(COMMANDS):
        command = programs[program]
        for name in (word for word in words if word.islower() and not word.startswith("--")):
            command = command.commands[name]
        flags = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        arguments = [option for option in command.params if option.param_type_name == "argument"]
        lost = [word for word in words if word.startswith("--") and word not in flags]
        lost += [word for word in words if word.isupper()][len(arguments) :]
        yield from (f"{program} {words[0]}: {word}" for word in lost)
