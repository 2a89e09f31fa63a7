"""The docs' examples run, their files are valid, and their commands and links exist."""

import json
import re
import runpy
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
import typer

from costbook.cli.main import build
from costbook.core.budgets.file import read_budgets
from costbook.core.pricing.file import read_prices
from tests.sdk.metering.conftest import provider  # noqa: F401
from tests.support.servers import ROOT
from tests.support.workers import budget, raw

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCED = re.compile(r"^```(\w+)[^\n]*\n(.*?)^```", re.M | re.S)


def blocks(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, (kind, text) in enumerate(_FENCED.findall(page.read_text()))
        if kind == language
    ]


@pytest.mark.parametrize("source", blocks("python"))
def test_python(source, stack, request, tmp_path):
    (tmp_path / "example.py").write_text(source)
    with ThreadPoolExecutor(1) as thread:  # an example may start an event loop
        names = thread.submit(runpy.run_path, str(tmp_path / "example.py")).result()
    for name in names:
        if name.startswith("test_"):
            names[name](request.getfixturevalue("costbook"))


@pytest.mark.parametrize("text", blocks("toml"))
def test_toml(text):
    if "[prices." in text or "[discounts." in text:
        assert any(read_prices(text.encode()))
    else:
        assert read_budgets(text.encode(), need_caps=False).budgets


async def test_the_wire_example(stack):
    stack.budgets(budget("tenant-daily", max_usd=100))
    page = (ROOT / "docs/wire.md").read_text()
    ask, reply, event, receipts = (json.loads(text) for _, text in _FENCED.findall(page))
    async with raw(stack) as other:
        assert (await other.reply(*ask["requests"]))["decisions"] == reply["decisions"]
        received = await other.send(event)
    for name, [shown] in receipts.items():
        assert shown.items() <= received[name][0].items()


def options_of(command):
    return command.get_params(typer.Context(command))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_and_their_options_exist(page):
    root = typer.main.get_command(build())
    for line in re.findall(r"(?:^|`)costbook ([a-z][^`\n#|]*)", page.read_text(), re.M):
        words = shlex.split(re.sub(r"[\[\]\\]", " ", line.partition(" -- ")[0]))
        command = root
        while hasattr(command, "commands") and words and re.fullmatch("[a-z-]+", words[0]):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {
            name for each in options_of(command) for name in (*each.opts, *each.secondary_opts)
        }
        assert {word for word in words if word.startswith("--")} <= known | {"--help"}, line


def test_every_command_and_option_has_help():
    commands = [typer.main.get_command(build())]
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        assert all(each.help for each in (command, *options_of(command))), command.name
    assert len(commands) > 50


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.M)
            slugs = {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}
            assert anchor in slugs, f"{path}#{anchor}"
