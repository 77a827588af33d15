"""The reference pages say what the code's tables do."""

import pytest

from scripts.reference import PAGES, up_to_date


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_is_up_to_date(page):
    if page.name == "commands.md":
        pytest.importorskip("mitmproxy", reason="it lists the options of serve and run")
    stale = f"docs/reference/{page.name} is stale. Run `make reference`, and commit the result."
    assert page.read_text("utf-8") == up_to_date(page), stale
