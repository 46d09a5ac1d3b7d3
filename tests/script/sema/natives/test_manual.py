"""The pages on Sema's library say what the code does."""

from ringfence.script.sema.llm.providers import VENDORS
from tests.script.sema.natives import manual
from tests.script.sema.natives.samples import registry


def test_the_function_reference_is_current():
    assert manual.PAGE.read_text() == manual.page(), (
        "run python -m tests.script.sema.natives.manual"
    )


def test_it_has_every_function():
    page = manual.PAGE.read_text()
    assert [name for name in registry() if f"`{name}`" not in page] == []


def test_the_table_of_providers_is_current():
    page = manual.PAGE.with_name("sema-llm.md").read_text()
    for name, vendor in VENDORS.items():
        assert f"| `:{name}` | `{vendor.key or vendor.address}` | {vendor.model} |" in page
