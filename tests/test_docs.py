"""The docs' examples run, and their lists are the product's own."""

import json
import re
import shlex
from pathlib import Path

import click
import pytest

from counterfoil.cli import main
from counterfoil.server import ledger_tools
from tests.harness.repositories import Person, set_up_git

TOP = Path(__file__).parent.parent
MANUAL = [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]
PAGES = [*MANUAL, TOP / "CONTRIBUTING.md", TOP / "SECURITY.md"]
MOST_WORDS = 29_000


def text_of(page):
    return (TOP / page).read_text(encoding="utf-8")


def blocks(language, *pages):
    pattern = rf"```{language}\n(.*?)```"
    return [each for page in pages for each in re.findall(pattern, text_of(page), re.DOTALL)]


MOVE = blocks("sh", "docs/ledger.md")[0].splitlines()


@pytest.mark.parametrize("text", [text_of("config.example.toml"), *blocks("toml", *PAGES)])
def test_a_configuration_example_serves(rig, monkeypatch, request, text):
    if re.search(r"(?m)^\[ledger\]", text):
        monkeypatch.setenv("LEDGER_URL", request.getfixturevalue("database").url)
    for name in re.findall(r"\$\{(\w+_(?:TOKEN|PASSWORD|SECRET|KEY_ID))\}", text):
        monkeypatch.setenv(name, "dummy")
    (rig.folder / "shop.db").touch()
    text = text.replace('"npx"', '"not-installed"')  # It would download its package.
    # Nothing here makes a request; were one made, it would stay on this machine.
    rig.configure(re.sub(r"https://[\w.-]+", "http://127.0.0.1:9", text))
    assert rig.write("docs/a.md", "1")["status"] == "applied"


def test_the_example_files_commented_settings_load(rig, database, monkeypatch):
    monkeypatch.setenv("LEDGER_URL", database.url)
    (rig.folder / "shop.db").touch()
    names = ("MAIL_PASSWORD", "GITHUB_TOKEN", "COUNTERFOIL_WEBHOOK")
    (rig.folder / "secrets.env").write_text("".join(f"{n}=http://127.0.0.1:9\n" for n in names))
    rig.configure(re.sub(r"(?m)^# (?=\[|\w+ = )", "", text_of("config.example.toml")))
    offered = {offer.tool.name for offer in rig.engine.catalogue}
    assert {"sql_query", "send_email", "github_create_issue", "memory_read_graph"} <= offered


def test_the_example_file_does_what_it_says(rig):
    rig.configure(text_of("config.example.toml"))
    for number in range(101):
        rig.put(f"many/{number}", "1")
    assert "by hand" in rig.refused("write_file", path="a.pem", content="").text
    assert rig.call("delete_path", path="many", recursive=True)["status"] == "awaiting_approval"
    assert "scheduled" in rig.approve(exits=3).output
    assert rig.roll_back("last")["steps"][0]["status"] == "cancelled"


def test_the_draft_example_commits(rig):
    (example,) = blocks("json", "docs/drafts.md")
    rig.call("commit_draft", draft=rig.call("stage_draft", **json.loads(example))["draft"])
    assert rig.text("NEWS.md") == "# 2.0\n"


def test_the_git_example_lands_its_worktree(rig, monkeypatch):
    set_up_git(monkeypatch)
    person = Person.starting(rig.root)
    rig.configure(blocks("toml", "docs/git.md")[0])
    (example,) = blocks("json", "docs/git.md")
    rig.call("commit_draft", draft=rig.call("stage_draft", **json.loads(example))["draft"])
    assert person.subjects() == ["Add news", "Start"] and rig.text("NEWS.md") == "# 2.0\n"


@pytest.mark.parametrize(
    "line",
    sorted(
        {x for b in blocks("sh", *PAGES) for x in b.splitlines() if x.startswith("counterfoil ")}
        - set(MOVE)
        - {x for x in text_of("README.md").splitlines() if " demo " in x}  # It has its own tests.
    ),
)
def test_a_command_example_runs(rig, line, monkeypatch):
    monkeypatch.chdir(rig.root)
    rig.put("data/a", "1")
    (Path.home() / "project").mkdir()
    rig.write("a.jpg", "1")
    rig.write("notes.md", "1")
    assert rig.cli(*shlex.split(line, comments=True)[1:]).output


def test_the_ledger_example_moves_it(rig, database, monkeypatch):
    monkeypatch.chdir(rig.folder)
    monkeypatch.setenv("LEDGER_URL", database.url)
    Path("team.toml").write_text(blocks("toml", "docs/ledger.md")[0])
    effect = rig.write("a", "1")["effect"]
    for line in MOVE:
        rig.cli(*shlex.split(line)[1:])
    assert database.run("SELECT id FROM effects") == [(effect,)]


def test_the_reference_lists_every_tool_command_and_option():
    rows = dict(re.findall(r"^\| `(\w+)[^`]*` \|(.*?)\|", text_of("docs/reference.md"), re.M)[::-1])
    tools, commands = text_of("docs/reference.md").split("## Commands")
    for tool in ledger_tools.TOOLS:
        listed = re.findall(r"`(\w+)\??`", rows[tool.name])
        assert f"`{tool.name}`" in tools and listed == list(tool.input_schema["properties"])
    context = click.Context(main)
    shared = {"--state", "--config", "--json", "--project", "--all-projects"}
    for name in main.list_commands(context):
        if main.get_command(context, name).hidden:
            continue
        options = {p.opts[0] for p in main.get_command(context, name).params if p.opts[0][0] == "-"}
        (row,) = re.findall(rf"^\| `{name}\b[^`]*` \|(.*?)\|", commands, re.M)
        assert set(re.findall(r"--[\w-]+", row)) == options - shared
        assert ("--project" in options) == (
            f"`{name}`" in commands.partition("|")[0].partition("structure.")[2]
        )


def test_the_reference_lists_every_error_code():
    source = "".join(p.read_text(encoding="utf-8") for p in (TOP / "counterfoil").rglob("*.py"))
    codes = set(re.findall(r'Failure\(\s*"(\w+)"', source))
    errors = text_of("docs/reference.md").partition("## Errors")[2]
    assert codes and not [code for code in codes if f"`{code}`" not in errors]


@pytest.mark.parametrize("page", [*PAGES, TOP / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        linked = page.parent / target if target else page
        assert linked.exists()
        headings = re.findall(r"^#+ (.*)", text_of(linked), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
        ]


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/testing.md", "CONTRIBUTING.md"])
def test_the_source_files_that_a_page_names_exist(page):
    text = text_of(page).replace("`payloads/`", "")  # That is in the state folder.
    named = re.findall(r"`((?:[a-z_]+/)+(?:\w+\.(?:py|js))?)`", text)
    assert named
    assert not [
        x for x in named if not any((top / x).exists() for top in (TOP, TOP / "counterfoil"))
    ]


def test_the_manual_stays_short():
    words = {page.name: len(text_of(page).split()) for page in MANUAL}
    assert sum(words.values()) <= MOST_WORDS, words


def test_the_readme_leads_to_every_page():
    table = text_of("README.md").partition("## Docs")[2]
    assert not [page.name for page in MANUAL[1:] if f"(docs/{page.name})" not in table]


def test_the_pages_that_the_source_names_exist():
    sources = [TOP / "config.example.toml", TOP / "Dockerfile"]
    sources += [p for kind in ("py", "toml") for p in (TOP / "counterfoil").rglob(f"*.{kind}")]
    named = {
        name for source in sources for name in re.findall(r"docs/[a-z-]{2,}\.md", text_of(source))
    }
    assert named and not [name for name in named if not (TOP / name).exists()]
