"""Schemathesis, from the OpenAPI document: no failure, and no answer that it does not describe."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.services.api.site import operations

_CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]
# A stream never ends; each has a twin with the same parameters that does.
_ENDING = {
    line: described
    for line, described in operations().items()
    if "text/event-stream" not in described["responses"]["200"]["content"]
}


@pytest.fixture(scope="module")
def schema(site):
    site.budget("0", scope="tenant", period="day", max_usd=5)
    site.admin.spend("1", tenant="0", thread="0", execution="0")
    return schemathesis.openapi.from_dict(site.admin.ok("GET /openapi.json"))


def test_the_document_is_valid(schema):
    schema.validate()


@pytest.mark.parametrize(
    "value",
    ["1e999999", "1e-999999", "1e9999999999999999999", "9" * 5000, "[" * 960 + "]" * 960],
    ids=lambda value: value[:12],
)
def test_no_extreme_value_makes_it_fail(site, schema, value):
    site.admin.ok("POST /v1/events", [{"id": "bad"}])
    bodies = {
        "PATCH /v1/budgets/0": ["max_usd", "max_calls", "match", "thresholds", "timezone"],
        "PUT /v1/prices/x": ["input_per_1m", "tiers", "effective_from", "alias"],
        "PUT /v1/discounts/x": ["percent_off", "effective_from"],
        "PATCH /v1/policy": ["require"],
        "POST /v1/budgets/0/grants": ['key": "0", "usd', 'key": "0", "calls'],
        "POST /v1/holds": ['id": "x", "max_usd'],
        "POST /v1/events": ['id": "x", "cost_usd'],
    }
    texts = [(line, f'{{"{f}": {value}}}') for line, fields in bodies.items() for f in fields]
    id = site.admin.everything("/v1/quarantine")[-1]["id"]
    texts.append((f"POST /v1/quarantine/{id}/retry", f'{{"changes": {{"units": {value}}}}}'))
    for line, text in texts:
        assert site.admin.request(*line.split(), content=text).status_code < 500, text[:40]


@pytest.mark.parametrize("line", _ENDING, ids=lambda line: _ENDING[line]["operationId"])
def test_no_request_makes_it_fail(site, schema, line):
    method, path = line.split()
    operation = schema[path][method]
    cases = operation.as_strategy()
    if _ENDING[line].keys() & {"parameters", "requestBody"}:
        cases |= operation.as_strategy(generation_mode=GenerationMode.NEGATIVE)

    @settings(
        max_examples=12,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases)
    def attempt(case):
        headers = {"Authorization": site.admin.headers["authorization"]}
        case.call_and_validate(base_url=site.url, headers=headers, checks=_CHECKS)

    attempt()
