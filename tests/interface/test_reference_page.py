"""docs/reference.md lists every public name, command and option."""

import re
from pathlib import Path

import cotarget as ct
from cotarget.cli import main

PAGE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text("utf-8")


def unlisted(names):
    return [name for name in names if not re.search(rf"`{name}(?![\w-])", PAGE)]


def test_public_names():
    assert unlisted(ct.__all__) == []
    for kind in (ct.JointClassifier, ct.AutoClassifier, ct.CopulaClassifier):
        assert unlisted(kind().get_params()) == []


def test_commands_and_options():
    assert unlisted(main.commands) == []
    flags = {option.opts[0] for command in main.commands.values() for option in command.params}
    assert unlisted(flag for flag in flags if flag.startswith("--")) == []
