"""Python's keywords and docs/options.md follow the one table of options. Run this file to rewrite the page's tables."""

import inspect
import itertools
import typing
from pathlib import Path

from detectors import run

import pacenote
from pacenote import _core

PAGE = Path(__file__).resolve().parents[2] / "docs" / "options.md"
CALLBACKS = {"metric", "on_progress"}


def tables():
    text = ""
    for title, rows in itertools.groupby(_core.options(), lambda row: row[0]):
        text += f"\n## {title}\n\n| Keyword | Flag | The flag's meaning |\n|---|---|---|\n"
        for _, keyword, flag, value, meaning, _ in rows:
            cells = [f"`{keyword}`", f"`--{flag}{value and '=' + value}`" if flag else "", meaning]
            text += "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"
    return text


def page_as_it_should_be():
    return PAGE.read_text().partition("\n## ")[0] + tables()


def test_every_option_is_a_keyword_and_the_reverse():
    hints = typing.get_type_hints(pacenote.BuildOptions)
    named = inspect.signature(pacenote.tune).parameters.keys() - {"model", "options"}
    assert (hints.keys() | named) - CALLBACKS == {row[1] for row in _core.options()}
    for _, keyword, *_, choices in _core.options():
        if choices:
            assert list(typing.get_args(hints[keyword])) == choices


def test_the_help_has_every_flag():
    words = run("--help").stdout.replace("=", " ").split()
    assert [flag for _, _, flag, *_ in _core.options() if flag and f"--{flag}" not in words] == []


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == page_as_it_should_be(), f"Run python {__file__}"


if __name__ == "__main__":
    PAGE.write_text(page_as_it_should_be())
