"""`call` and `record`, which clients and runs both have."""

import warnings
from typing import Any, Unpack

from costbook.core.usage.model import Usage, UsageError
from costbook.sdk import context, responses
from costbook.sdk.call import Call, current_call
from costbook.sdk.errors import CostbookWarning
from costbook.sdk.fields import CallFields, EventFields, merged, new_id, with_usage
from costbook.sdk.scope import CallScope


class CallMethods(CallScope):
    def call(self, **fields: Unpack[CallFields]) -> Call:
        """Guard one paid call: entering holds its worst case, or raises."""
        return Call(self._scope_for(fields), dict(fields))

    def record(self, response: Any = None, /, **given: Unpack[EventFields]) -> str:
        """Book a call that had no hold, and return its id. It is on disk when this returns."""
        scope = self._scope_for(given)
        fields = merged(context.inherited(scope.fields), given)
        problem = None
        if response is not None:
            try:
                usage = Usage.from_response(response, model=fields.get("model"))
            except UsageError as error:
                usage, problem = error.partial, f"a call is booked as an estimate: {error}"
            fields = with_usage(fields, usage)
        if "response_id" in fields and "id" not in fields:
            if response is not None and (metered := responses.METERED.get(fields["response_id"])):
                return metered.event_id
            fields["id"] = responses.event_id_of(fields) or new_id()
        event = scope.book(fields)
        if (around := current_call()) and around.captured:
            around.captured.leave_out(event.model, event.response_model)
        if problem:
            warnings.warn(problem, CostbookWarning, stacklevel=2)
        return event.id

    def _scope_for(self, given: Any) -> CallScope:
        return self
