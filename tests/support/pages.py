import re
from html import unescape
from urllib.parse import unquote


def assert_pages_stand_alone(folder):
    """Every link and image is inside its page, or is a relative path to a file in `folder`."""
    pages = list(folder.rglob("*.html"))
    assert pages
    for page in pages:
        assert page.stat().st_size < 500_000
        for link in re.findall(r'(?:href|src)="(?!data:|#)([^"]*)"', page.read_text()):
            target = (page.parent / unquote(unescape(link))).resolve()
            assert not link.startswith("/") and target.is_relative_to(folder.resolve()), link
            assert target.is_file(), link
