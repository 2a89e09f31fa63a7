"""Sets a tenant's monthly budget when its subscription changes.

    export COSTBOOK_API_URL=... COSTBOOK_TOKEN=... BILLING_SECRET=...
    uvicorn examples.billing_webhook:app --port 9000

It needs an admin token, and a budget `tenant-monthly` of scope tenant. The billing system posts
`{"tenant": "acme", "plan": "team"}`, with the body's HMAC-SHA256 in hex as `X-Signature`. Use
your own provider's way of checking signatures, and of telling an old message from a new one.
"""

import hmac
import os
from urllib.parse import quote

import httpx
from fastapi import FastAPI, HTTPException, Request

BUDGET = "tenant-monthly"
PLANS_USD = {"cancelled": "0", "starter": "20", "team": "200", "business": "2000"}

app = FastAPI(openapi_url=None)


@app.post("/billing", status_code=204)
async def subscription_changed(request: Request) -> None:
    expected = hmac.new(os.environ["BILLING_SECRET"].encode(), await request.body(), "sha256")
    signature = request.headers.get("X-Signature", "")
    if not hmac.compare_digest(expected.hexdigest().encode(), signature.encode()):
        raise HTTPException(401, "the signature is wrong")
    change = await request.json()
    if change["plan"] not in PLANS_USD:
        raise HTTPException(422, "unknown plan")

    # A PUT is safe to repeat, so a failure can be left to the billing system's retries.
    tenant = quote(change["tenant"], safe="").replace(".", "%2E")
    async with httpx.AsyncClient(base_url=os.environ["COSTBOOK_API_URL"]) as costbook:
        response = await costbook.put(
            f"/v1/budgets/{BUDGET}/keys/{tenant}",
            json={"max_usd": PLANS_USD[change["plan"]]},
            headers={"Authorization": f"Bearer {os.environ['COSTBOOK_TOKEN']}"},
        )
    response.raise_for_status()
