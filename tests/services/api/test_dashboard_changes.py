"""The dashboard's forms, when an answer is lost or someone else gets there first."""

from playwright.sync_api import expect

from tests.support.browser import card, press


def lose_next_answer(page, pattern):
    def lose(route):
        route.fetch()
        route.abort()

    page.route(pattern, lose, times=1)


def test_a_grant_whose_answer_was_lost_is_made_once_and_can_be_reversed(site, page, visit, tenant):
    site.cap(tenant, max_usd=1)
    visit("budgets", tenant=tenant)
    press(card(page, f"{tenant}-tenant"), "Grant")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Which tenant").fill(tenant)
    lose_next_answer(page, "**/budgets/*/grants")
    for usd, says in (("5", "cannot be reached"), ("6", "first attempt went through")):
        dialog.get_by_label("Dollars to add").fill(usd)
        press(dialog, "Grant")
        expect(dialog).to_contain_text(says)
    dialog.get_by_label("Dollars to add").fill("5")
    press(dialog, "Grant")
    expect(dialog).to_be_hidden()
    assert site.admin.ok("POST /v1/check", {"tenant": tenant})["remaining_usd"] == "6"

    row = card(page, "Grants").locator("tbody tr")
    expect(row).to_contain_text("$5")
    press(row, "Reverse")
    press(dialog, "Reverse")
    expect(row).to_contain_text("reversed by root")
    expect(row.get_by_role("button")).to_have_count(0)
    assert site.admin.ok("POST /v1/check", {"tenant": tenant})["remaining_usd"] == "1"
    site.stack.verify()


def test_an_edit_is_told_of_another_and_keeps_what_was_typed(site, page, visit, tenant):
    site.cap(tenant, max_usd=1)
    path = f"/v1/budgets/{tenant}-tenant"
    visit("budgets", tenant=tenant)
    press(card(page, f"{tenant}-tenant"), "Edit")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Limit in calls").fill("70")
    site.admin.ok(f"PATCH {path}", {"max_usd": 9})
    press(dialog, "Save")
    expect(dialog).to_contain_text("changed meanwhile, so nothing was done (max_usd: 1 → 9)")
    expect(dialog.get_by_label("Limit in calls")).to_have_value("70")
    assert "max_calls" not in site.admin.ok(f"GET {path}")["budget"]

    press(dialog, "Save")
    expect(dialog).to_be_hidden()
    budget = site.admin.ok(f"GET {path}")["budget"]
    assert (budget["max_usd"], budget["max_calls"]) == ("9", 70)


def test_a_keys_limit_is_not_replaced_unseen(site, page, visit, tenant):
    site.cap(tenant, max_usd=1)
    keys = f"/v1/budgets/{tenant}-tenant/keys"
    visit("budgets", tenant=tenant)
    press(card(page, f"{tenant}-tenant"), "Give one tenant its own limit")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Which tenant").fill(tenant)
    dialog.get_by_label("Limit in dollars").fill("3")
    site.admin.ok(f"PUT {keys}/{tenant}", {"max_usd": 9})
    press(dialog, "Save")
    expect(dialog).to_contain_text("max_usd: (unset) → 9")
    press(dialog, "Save")
    expect(dialog).to_be_hidden()
    assert site.admin.everything(keys)[0]["rule"]["max_usd"] == "3"


def test_a_discount_that_changes_after_its_review_is_reviewed_again(site, page, visit, tenant):
    visit("prices")
    press(page, "New discount")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Provider or model").fill("anthropic")
    dialog.get_by_label("Percent off").fill("10")
    press(dialog, "Review")
    expect(dialog.get_by_role("button", name="Save")).to_be_visible()
    site.admin.ok("PUT /v1/discounts/anthropic", {"percent_off": 20})
    press(dialog, "Save")
    expect(dialog).to_contain_text("has been set meanwhile")
    press(dialog, "Review")
    press(dialog, "Change it")
    expect(dialog).to_be_hidden()
    assert site.admin.everything("/v1/discounts")[0]["percent_off"] == "10"


def test_an_approval_says_what_came_of_it(site, page, visit, tenant):
    site.cap(tenant, max_usd=1, action="pause")
    first = site.admin.hold("4", tenant=tenant)["approval"]["id"]
    visit("attention", tenant=tenant)
    press(page, "Approve")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Dollars to add").fill("50")
    site.admin.ok(f"POST /v1/approvals/{first}/approve", {"amount": 1})
    assert site.admin.hold("4", tenant=tenant)["outcome"] == "paused"
    press(dialog, "Approve")
    expect(dialog).to_contain_text("Already approved, for $1, by root.")
    press(dialog, "Cancel")

    expect(page.locator(".banner")).to_contain_text("of $2")
    press(page, "Approve")
    dialog.get_by_label("Dollars to add").fill("1")
    press(dialog, "Approve")
    expect(page.locator("#toast")).to_contain_text("Approved for $1, by root. That is too little")
