"""Schemathesis, from the OpenAPI document: no failure, and no answer that it does not describe."""

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from costbook.api.routes import ALL_ROUTES

_CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]
# A stream never ends; each has a twin with the same parameters that does.
_ENDING = [e for routes in ALL_ROUTES for e in routes if "text/event-stream" not in e.gives]


@pytest.fixture(scope="module")
def schema(site):
    site.budget("0", scope="tenant", period="day", max_usd=5)
    site.admin.spend("1", tenant="0", thread="0", execution="0")
    return schemathesis.openapi.from_dict(site.admin.ok("GET /openapi.json"))


def test_the_document_is_valid(schema):
    schema.validate()


@pytest.mark.parametrize("endpoint", _ENDING, ids=lambda each: each.handler.__name__)
def test_no_request_makes_it_fail(site, schema, endpoint):
    operation = schema[endpoint.path][endpoint.method]
    cases = operation.as_strategy()
    if endpoint.parameters or endpoint.takes:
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
