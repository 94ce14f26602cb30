"""No command takes an option that is cut short."""

import argparse
import re

import pytest

from klamm import cli
from tests.harness.checkout import CHECKOUT


def parsers(parser, words=()):
    """A parser and those of all its verbs, each with the words that lead to it."""
    yield parser, words
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for verb, inner in action.choices.items():
                yield from parsers(inner, (*words, verb))


@pytest.mark.parametrize("command", cli._SUMMARIES)
def test_every_option_is_refused_without_its_last_letter(command, capsys):
    top, _ = cli.load_command(command)
    for parser, words in parsers(top):
        assert not parser.allow_abbrev
        parser.usage = "brief"  # laying out the real one would take most of the time
        names = [name for name in parser._option_string_actions if name.startswith("--")]
        for name in (name for name in names if name[:-1] not in names):
            with pytest.raises(SystemExit, match="2"):
                top.parse_args([*words, name[:-1], "1"])
            assert re.search(f"no option {name[:-1]}, .* Write .*{name}", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("line", "meant"),
    [("--vers", "--version"), ("--boot=localhost:1 topics list", "--bootstrap-server")],
)
def test_an_option_before_the_command_is_not_cut_short_either(line, meant, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(line.split())
    assert f"Write {meant}." in capsys.readouterr().err


def test_a_name_after_two_dashes_is_no_option():
    parser, _ = cli.load_command("topics")
    assert parser.parse_args(["create", "--", "--part"]).topics == ["--part"]


def test_no_program_makes_a_parser_of_another_class():
    folders = [path.parent for path in CHECKOUT.glob("*/__init__.py") if path.match("[!t]*/*")]
    sources = [
        path for each in [*folders, CHECKOUT / "tests/harness"] for path in each.rglob("*.py")
    ]
    makers = [
        p
        for p in sources
        if re.search(r"ArgumentParser\(|\([\w.]*ArgumentParser\):", p.read_text())
    ]
    assert makers == [CHECKOUT / "common/arguments.py"]
