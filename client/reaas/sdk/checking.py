"""`reaas check`: whether a folder of predictions is, row for row, what a provider signed."""

import csv
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from reaas.data import Dataset, as_cell
from reaas.data.dataset import label_text
from reaas.data.inputs import input_sha256
from reaas.errors import InputError, ReaasError
from reaas.sdk.predictions import (
    CERTIFICATES_FILE,
    COLUMNS,
    GUESS_COLUMNS,
    RESULTS_FILE,
    ROWS_PREFIX,
    STATED_LABEL,
    rows_reference,
)
from reaas.sdk.signatures import PublicKeys

Claims = dict[str, Any]
# What the rows of one run have in common.
_OF_THE_RUN = ("classifier_digest", "encoder_digest", "reference")
# So do these, where they are signed. Else each row could be the best of several requests.
_SINCE_VERSION_1 = ("requested_radius", "precision")
_HEADERS = (COLUMNS, [*COLUMNS, STATED_LABEL], COLUMNS[: -len(GUESS_COLUMNS)])
_RUN = re.compile(rf"{ROWS_PREFIX}(?P<count>[0-9]+):[0-9a-f]{{64}}(:(?P<nonce>.+))?")


@dataclass
class Findings:
    """The folder passes only if there are no `faults`. `claims` are by row number, from 1."""

    claims: dict[int, Claims] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    is_alone: bool = False  # one certificate, which says nothing of any other

    @property
    def is_a_run(self) -> bool:
        """Whether the list of rows is signed. If not, they are one job, perhaps of many."""
        return _run_of(self.claims) is not None


def read_keys(path: Path, folder: Path) -> PublicKeys:
    """The keys to check `folder` with. Neither they nor a link to them may lie inside it."""
    holders = [*Path(os.path.normpath(path.absolute())).parents, *path.resolve().parents]
    if folder.resolve() in map(Path.resolve, holders):
        raise ReaasError(
            f"{path} came with the results, so whoever made the folder could have made both; "
            "get /.well-known/jwks.json from the provider yourself, and keep it elsewhere"
        )
    return PublicKeys.read(path)


def check_folder(folder: Path, keys: PublicKeys, inputs: Dataset | None = None) -> Findings:
    if folder.is_dir() and not (folder / CERTIFICATES_FILE).exists():
        raise ReaasError(
            f"{folder} has no {CERTIFICATES_FILE}, so nothing in it is signed; "
            "ask for the --out of `reaas predict`"
        )
    found = Findings()
    rows = zip_longest(_rows(folder / RESULTS_FILE), _lines(folder / CERTIFICATES_FILE))
    for number, (row, line) in enumerate(rows, start=1):
        try:
            found.claims[number] = _checked_row(row, line, keys)
        except ReaasError as error:
            found.faults.append(f"{_named(number, (row or line)['id'])}: {error}")
    if not found.faults and not found.claims:
        found.faults.append(f"{RESULTS_FILE} has no rows")
    return _checked_together(found, inputs)


def check_file(path: Path, keys: PublicKeys, inputs: Dataset | None = None) -> Findings:
    """A line is a certificate, or a JSON record with one. Several must be a whole job or run."""
    found = Findings()
    with path.open("rb") as file:
        for number, line in enumerate(filter(bytes.strip, file), start=1):
            try:
                found.claims[number] = _prediction_claims(_certificate_in(line.strip()), keys)
            except ReaasError as error:
                found.faults.append(f"row {number:,}: {error}")
    if not found.faults and not found.claims:
        found.faults.append(f"{path} has no certificate")
    if found.faults or len(found.claims) > 1:
        return _checked_together(found, inputs)
    faults = [] if inputs is None else list(_input_faults(found.claims, inputs, is_whole=False))
    return Findings(found.claims, faults, is_alone=True)


def _certificate_in(line: bytes) -> str:
    try:
        token = json.loads(line)["certificate"] if line.startswith(b"{") else line.decode()
    except (LookupError, RecursionError, ValueError):
        token = None
    if not isinstance(token, str):
        raise ReaasError("it has no certificate")
    return token.strip('"')


def _prediction_claims(certificate: str, keys: PublicKeys) -> Claims:
    claims = keys.claims_of(certificate)
    if claims.get("kind") != "predictions":
        raise ReaasError("the certificate is not that of a prediction")
    return claims


def _checked_together(found: Findings, inputs: Dataset | None) -> Findings:
    # A row with a fault of its own would otherwise be reported again, as missing.
    is_whole = not found.faults
    if is_whole:
        found.faults += [*_set_faults(found.claims)] or _run_faults(found.claims)
        found.faults += _repeated_ids(found.claims)
    if inputs is not None:
        found.faults += _input_faults(found.claims, inputs, is_whole)
    return found


def _checked_row(row: dict[str, str] | None, line: Any, keys: PublicKeys) -> Claims:
    if row is None:
        raise ReaasError(f"it is missing from {RESULTS_FILE}")
    if line is None or line["certificate"] is None:
        raise ReaasError("it has no certificate" + (f" ({row['error']})" if row["error"] else ""))
    claims = _prediction_claims(line["certificate"], keys)
    signed_id = claims["input_id"]
    if (row["id"], line["id"]) != (as_cell(signed_id), signed_id):
        raise ReaasError(f"the certificate in its place is that of {signed_id!r}")
    for name, cell in ({STATED_LABEL: ""} | row).items():
        if name != "id" and not _agrees(cell, signed := claims.get(name)):
            raise ReaasError(f"its {name} is {cell!r}, and the certificate's is {signed!r}")
    return claims


def _agrees(cell: str, signed: str | float | None) -> bool:
    if signed is None or isinstance(signed, str):
        return cell == as_cell(signed or "")
    try:
        return cell.strip("0123456789.eE+-") == "" and float(cell) == signed
    except ValueError:
        return False


def _set_faults(signed: dict[int, Claims]) -> Iterator[str]:
    """Each job's rows must all be there, once and in their order."""
    jobs: dict[str, list[int]] = defaultdict(list)
    firsts: dict[str, int] = {}
    for number, claims in signed.items():
        jobs[claims["job"]].append(number)
        if (STATED_LABEL in claims) != (STATED_LABEL in signed[1]):
            yield f"{_named(number, claims['input_id'])}: only one of it and row 1 states a label"
        for name in _OF_THE_RUN + (_SINCE_VERSION_1 if "version" in claims else ()):
            if claims.get(name) != signed[first := firsts.setdefault(name, number)].get(name):
                yield f"{_named(number, claims['input_id'])}: its {name} is not that of row {first}"
                break
    for job, numbers in jobs.items():
        present, count = (
            {signed[number]["index"] for number in numbers},
            signed[numbers[0]]["count"],
        )
        for place, number in enumerate(numbers):
            if (index := signed[number]["index"]) != place:
                cause = "it is out of order, or repeated"
                if place < count and place not in present:
                    cause = "a row is missing before it"
                row = _named(number, signed[number]["input_id"])
                yield f"{row}: {cause}; it was input {index + 1:,} of {count:,} in {job}"
                break
        else:
            if len(numbers) < count:
                row = _named(numbers[-1], signed[numbers[-1]]["input_id"])
                yield f"{row}: a row is missing after it; {job} had {count:,} inputs"


def _repeated_ids(signed: dict[int, Claims]) -> Iterator[str]:
    firsts: dict[str, int] = {}
    for number, claims in signed.items():
        if (first := firsts.setdefault(claims["input_id"], number)) != number:
            yield f"{_named(number, claims['input_id'])}: it repeats the id of row {first:,}"


def _run_of(signed: dict[int, Claims]) -> re.Match[str] | None:
    return _RUN.fullmatch(signed[1].get("reference") or "")


def _run_faults(signed: dict[int, Claims]) -> Iterator[str]:
    """Data may have been split over jobs. Only a run shows a whole job left out, or moved."""
    run, rows = _run_of(signed), f"rows 1 to {len(signed):,}"
    ids = [claims["input_id"] for claims in signed.values()]
    if run and run[0] != rows_reference(ids, run["nonce"]):
        is_moved = run["count"] == str(len(ids))
        cause = "in another order" if is_moved else f"not the {run['count']} that were sent"
        yield f"{rows}: these are {cause}"
    # Runs have had a nonce for as long as certificates have had a version.
    is_tied = run and (run["nonce"] or any("version" not in claims for claims in signed.values()))
    if (jobs := len({claims["job"] for claims in signed.values()})) > 1 and not is_tied:
        yield f"{rows}: they come from {jobs:,} jobs that no signed run ties together"


def _input_faults(signed: dict[int, Claims], inputs: Dataset, is_whole: bool) -> Iterator[str]:
    """An input is found by its id, or else by its content: a file may have been renamed."""
    digests = {}
    for name, raw in zip(inputs.ids, inputs, strict=True):
        digests[name] = None if isinstance(raw, InputError) else input_sha256(raw)
    contents = set(digests.values())
    labels = set(zip(digests.values(), inputs.labels or (), strict=False))
    for number, claims in signed.items():
        name, digest, stated = claims["input_id"], claims["input_sha256"], claims.get(STATED_LABEL)
        if name in digests and digests[name] != digest:
            yield f"{_named(number, name)}: the input differs from the one that was signed"
        elif digest not in contents:
            yield f"{_named(number, name)}: the input that was signed is not among the inputs"
        elif labels and stated and (digest, label_text(stated)) not in labels:
            yield f"{_named(number, name)}: {stated!r} was stated, which is not its label"
    named = {claims["input_id"] for claims in signed.values()}
    renamed = {row["input_sha256"] for row in signed.values() if row["input_id"] not in digests}
    for name, digest in digests.items():
        if is_whole and name not in named and digest not in renamed:
            yield f"the input {name!r} has no row"


def _rows(path: Path) -> Iterator[dict[str, str]]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = filter(any, csv.reader(file))
            if (names := next(rows, [])) not in _HEADERS:
                raise ValueError(f"its first line must be {','.join(COLUMNS)}")
            for number, cells in enumerate(rows, start=1):
                if len(cells) != len(names):
                    raise ValueError(f"{_named(number, cells[0])} has {len(cells)} cells")
                yield dict(zip(names, cells, strict=True))
    except (ValueError, csv.Error) as error:
        raise ReaasError(f"{path} is not as `reaas predict` wrote it: {error}") from None


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        for number, line in enumerate(filter(bytes.strip, file), start=1):
            try:
                record = json.loads(line)
                yield {"id": record["id"], "certificate": record["certificate"]}
            except (LookupError, RecursionError, TypeError, ValueError):
                raise ReaasError(f"{path}: row {number:,} is not an id and a certificate") from None


def _named(number: int, name: object) -> str:
    return f"row {number:,} ({name!r})"
