"""What is wrong with a form or an address, as a sentence and not as a validator's text."""

from flask import Response, g
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from api.pages import wording
from api.problems import invalid_fields, problem

# What a person types. Any other field is the page's own.
_TYPED = {
    "account": "the account's name",
    "days": "the number of days",
    "month": "the month",
    "queries": "the quota of queries",
    "radius": "the radius",
    "search": "the search",
    "seconds": "the quota of compute seconds",
}
_RULES = {
    "missing": "must be filled in",
    "int_parsing": "must be a whole number",
    "int_parsing_size": "has too many digits",
    "float_parsing": "must be a number",
    "finite_number": "must be a number",
    "greater_than": "must be more than {}",
    "greater_than_equal": "must be {} or more",
    "less_than_equal": "must be at most {}",
    "string_too_long": "must have at most {} characters",
    "string_pattern_mismatch": "must have only printable characters",
}
_NOT_OURS = "This address or form is not one that these pages make."


def refuse(error: ValidationError) -> Response:
    """A program gets each field's name and the validator's own words."""
    if "area" not in g:
        return invalid_fields(error)
    return problem("invalid_request", " ".join(dict.fromkeys(map(_sentence, error.errors()))))


def _sentence(mistake: ErrorDetails) -> str:
    field = str(mistake["loc"][0]) if mistake["loc"] else ""
    if field == "month":
        return "The month must be a year and a month, such as 2026-01."
    if field not in _TYPED or mistake["type"] not in _RULES:
        return _NOT_OURS
    bounds = [bound for bound in mistake.get("ctx", {}).values() if not isinstance(bound, str)]
    rule = _RULES[mistake["type"]].format(*map(wording.number, bounds))
    return wording.sentence(f"{_TYPED[field]} {rule}")
