"""The docs' commands and links."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import amsf_ray
from amsf_ray.cli.app import app
from tests.studies import read_rows

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("examples/*/*.md")]
TINY_NETWORK_FLAGS = [
    "--set",
    "network={backbone: tiny, image_size: 32, weights: random, branch_channels: 8}",
]
TINY_NETWORK_FLAGS += ["--set", "training={steps: 4, batch_size: 8}"]


def parse_commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)).replace("\\\n", "")
    lines = (shlex.split(line, comments=True) for line in blocks.splitlines())
    return [tokens[1:] for tokens in lines if tokens[:1] == ["amsf"]]


def test_cli_accepts_every_documented_command():
    commands = [tokens for page in PAGES for tokens in parse_commands(page)]
    assert len(commands) > 20
    for name, *arguments in commands:
        get_command(app).commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs_link_only_to_existing_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]


@pytest.mark.slow
def test_tutorial_runs_with_a_tiny_network(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for tokens in parse_commands(CHECKOUT / "docs" / "tutorial.md"):
        flags = TINY_NETWORK_FLAGS if tokens[0] in ("demo", "compare", "tune") else []
        result = CliRunner().invoke(app, tokens + flags, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    for page in ("demo/run/report", "check/check", "comparison/report", "tuned/run/report"):
        assert Path(f"{page}.html").exists()
    assert len(read_rows(Path("predictions.csv"))) == 120
    assert len(read_rows(Path("my-study/target.csv"))) >= 120


def test_api_reference_lists_every_public_name():
    page = (CHECKOUT / "docs" / "api.md").read_text()
    assert [name for name in amsf_ray.__all__ if f"`{name}" not in page] == []
