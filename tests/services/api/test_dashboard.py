"""The dashboard and the badge, in Chromium."""

import html
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from costbook.cli.local.ports import HOST
from costbook.sdk import BudgetExceededError, Client
from tests.services.api.site import segment
from tests.support.browser import card, press

MARKUP = "<img src=x onerror=alert(1)>\"'</td>"


@pytest.fixture
def other_site():
    """Serves the HTML that it is given, on another origin."""
    served = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(served[-1].encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda text: served.append(text) or f"http://{HOST}:{server.server_port}/"
        server.shutdown()


def badge_page(site, thread, secret):
    return (
        f'<script type="module" src="{site.url}/static/badge.js"></script>'
        f'<costbook-badge thread="{html.escape(thread)}" token="{secret}"></costbook-badge>'
    )


def test_signing_in_and_out_and_pages_with_nothing_on_them(site, page, tenant):
    page.goto(site.url)
    page.get_by_label("Token").fill("cb_wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("unknown, revoked or expired")).to_be_visible()

    viewer = site.token("viewer", tenant)
    page.goto(f"{site.url}/#token={viewer.secret}")
    expect(page.get_by_text("Nothing was spent in the last 30 days")).to_be_visible()
    assert viewer.secret not in page.url
    for name, says in [("Threads", "No threads"), ("Attention", "Nothing needs attention")]:
        page.get_by_role("link", name=name).click()
        expect(page.get_by_role("heading", name=says)).to_be_visible()
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_badge_is_live_on_another_origin(site, page, tenant, other_site):
    site.cap(tenant, "thread", max_usd=1)
    worker = site.token("worker", tenant, name="chat")
    secret = worker.ok("POST /v1/thread-tokens", {"thread": MARKUP})["secret"]
    page.goto(other_site(badge_page(site, MARKUP, secret)))
    badge = page.locator("costbook-badge button")
    expect(badge).to_have_text("$0.00")

    steps = [("0.1", "$0.10", "green"), ("0.65", "$0.75", "amber")]
    for usd, text, colour in (*steps, ("0.25", "$1.00 · exhausted", "red")):
        worker.spend(usd, thread=MARKUP, phase=MARKUP)
        expect(badge).to_have_text(text)
        expect(badge).to_have_class(colour)

    badge.press("Enter")
    panel = page.get_by_role("group", name="Cost breakdown")
    expect(panel).to_contain_text("3 calls")
    expect(panel).to_contain_text(f"{MARKUP}$1.00")
    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()

    page.evaluate("addEventListener('costbook-expired', () => (document.title = 'expired'))")
    site.admin.ok("DELETE /v1/tokens/chat")
    expect(page).to_have_title("expired")
    site.admin.spend("1", tenant=tenant, thread=MARKUP)
    fresh = site.thread_token(tenant, MARKUP).secret
    page.locator("costbook-badge").evaluate("(it, token) => it.setAttribute('token', token)", fresh)
    expect(badge).to_contain_text("$2.00")


def test_a_budget_is_made_and_edited_by_keyboard_with_faults_beside_fields(
    site, page, visit, tenant
):
    site.admin.spend("8", tenant=tenant)
    visit("budgets")
    press(page, "New budget")
    page.get_by_label("Name").fill(tenant)
    page.get_by_label("Limit in dollars").fill("$100")
    page.get_by_label("Only for calls with").fill(f"tenant = {tenant}")
    press(page, "Save")
    expect(card(page, tenant).locator("li")).to_have_class("green")
    site.admin.ok(f"PATCH /v1/budgets/{tenant}", {"max_in_flight": 0})
    page.reload()

    card(page, tenant).get_by_role("button", name="Edit").press("Enter")
    limit = page.get_by_label("Limit in dollars")
    expect(limit).to_be_focused()
    limit.fill("1,5")
    page.keyboard.press("Enter")
    expect(limit).to_have_accessible_description(re.compile("is not an amount of dollars"))
    expect(limit).to_be_focused()
    limit.fill("10")
    page.keyboard.press("Enter")

    bar = card(page, tenant).locator("li").first
    expect(bar).to_contain_text("$8 of $10")
    expect(bar).to_have_class("amber")
    expect(card(page, tenant).get_by_role("button", name="Edit")).to_be_focused()
    budget = site.admin.ok(f"GET /v1/budgets/{tenant}")["budget"]
    assert (budget["max_usd"], budget["max_in_flight"]) == ("10", 0)
    assert budget["match"] == {"tenant": [tenant]}


def test_approving_a_pause_lets_a_real_worker_go_on_and_stop_ends_it(site, page, visit, tenant):
    site.cap(tenant, max_usd=1, action="pause")

    def work():
        with (
            Client(site.stack.nats_url, on_pause="wait", wait_seconds=60) as book,
            book.run(tenant=tenant, execution="job") as run,
            run.child("helper") as helper,
        ):
            for _ in range(2):
                with helper.call(service="tool", max_usd="0.6") as call:
                    call.record(cost_usd="0.6")
            assert run.aborted.wait(60)
            run.check()

    with ThreadPoolExecutor(1) as thread:
        worker = thread.submit(work)
        visit("executions", id="job", tenant=tenant)
        expect(page.locator(".banner")).to_contain_text("had used $0.60 of $1")
        expect(page.locator(".value").first).to_have_text("$0.6000")
        press(page, "Approve")
        page.get_by_label("Dollars to add").fill("2")
        press(page.get_by_role("dialog"), "Approve")

        expect(page.locator(".value").first).to_have_text("$1.20")
        expect(card(page, "Agents").locator("tr", has_text="helper")).to_contain_text("$1.20")
        expect(card(page, "Calls").locator("tbody tr")).to_have_count(2)
        expect(card(page, "Budgets")).to_contain_text("$1.20 of $3")

        press(page, "Stop")
        page.get_by_label("Reason").fill("enough")
        page.keyboard.press("Enter")
        with pytest.raises(BudgetExceededError, match="enough"):
            worker.result(60)
    expect(page.locator(".banner")).to_contain_text("Stopped.")


def test_the_overviews_totals_are_exact(site, page, visit, tenant):
    events = [{"id": f"{n}", "service": f"s{n}", "cost_usd": "999999999.995"} for n in range(7)]
    site.token("worker", tenant).ok("POST /v1/events", [*events, {"id": "x", "cost_usd": "1e-12"}])
    for range_ in ("30d", "24h"):
        visit("overview", tenant=tenant, range=range_)
        total = page.locator(".value span").first
        expect(total).to_have_attribute("title", "$6,999,999,999.965000000001")
    page.get_by_role("img", name="$6,999,999,999.97").focus()
    expect(page.locator(".tip:visible")).to_contain_text("Other$1,999,999,999.99")


def test_markup_in_names_stays_text_on_every_page_even_on_a_phone(site, page, visit):
    name = MARKUP + "W" * 60
    admin = site.token("admin", name=name)
    fields = ("tenant", "thread", "execution", "user", "agent", "workflow", "phase", "model")
    who = dict.fromkeys(fields, name)
    site.budget(name, scope="user", max_usd=1, action="pause")
    admin.spend("0.5", **who)
    admin.hold("2", **who)
    admin.ok("POST /v1/events", [{"id": name, "tenant": name, name: 1}])
    admin.ok(f"PUT /v1/prices/{segment(name)}", {"input_per_1m": 1})
    admin.ok(f"PUT /v1/stops/thread/{segment(name)}", {"reason": name})

    page.set_viewport_size({"width": 360, "height": 740})
    lists = ("overview", "threads", "executions", "budgets", "prices", "attention", "audit")
    pages = [(each, {}) for each in lists] + [(each, {"id": name}) for each in lists[1:3]]
    for each, query in pages:
        visit(each, admin, **query, tenant=name)
        expect(page.locator("[aria-busy]")).to_have_count(0)
        shown = page.locator("main > :not(header)", has_text=name)
        expect(shown.first).to_be_visible()
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, each


def test_another_site_cannot_act_for_someone_who_is_signed_in(
    site, page, visit, tenant, other_site
):
    visit("overview")
    assert page.context.cookies() == []
    events = f"{site.url}/v1/events"
    # A plain-text form can spell out JSON.
    start = html.escape(f'{{"tenant": "{tenant}", "cost_usd": "1", "id": "')
    page.goto(
        other_site(
            f'<iframe src="{site.url}"></iframe>'
            f'<form method="post" action="{events}" enctype="text/plain">'
            f'<input name="{start}" value="&quot;}}"><button>Go</button></form>'
        )
    )
    assert not page.frames[1].url.startswith(site.url)
    asked = """([url, method, token]) =>
        fetch(url, {method, headers: {Authorization: `Bearer ${token}`}}).then(() => "sent", String)
    """
    for path, method in (("budgets/x", "PUT"), ("budgets", "GET"), ("events", "POST")):
        outcome = page.evaluate(asked, [f"{site.url}/v1/{path}", method, site.admin.secret])
        assert outcome == "TypeError: Failed to fetch"

    with page.expect_response(events) as answer:
        press(page, "Go")
    assert answer.value.status == 401
    assert site.admin.ok("GET /v1/spend", tenant=tenant)["rows"][0]["calls"] == 0
