"""docs/settings.md agrees with the tables that the code uses."""

from pathlib import Path

from ringfence.cli.flags import POLICY_FLAGS
from ringfence.settings import document
from ringfence.settings.keys import KEYS, describe

PAGE = (Path(__file__).parents[2] / "docs/settings.md").read_text()


def key_table():
    flags = {flag.setting: f"`{flag.name}`" for flag in POLICY_FLAGS}
    for name, key in KEYS.items():
        value = ", ".join(f"`{choice}`" for choice in key.choices) or key.kind
        cells = [f"`{name}`", flags.get(name, ""), value, describe(name, key.default), key.meaning]
        yield f"| {' | '.join(cells)} |"


def test_the_key_table():
    section = PAGE.partition("\n## Keys\n")[2].partition("\n## ")[0]
    assert [line for line in section.splitlines() if line.startswith("| `")] == list(key_table())


def test_the_example_file_loads():
    example = PAGE.partition("```json\n")[2].partition("```")[0]
    assert document.parse("example", example.encode()).values["limits.memory"] == 4 << 30
