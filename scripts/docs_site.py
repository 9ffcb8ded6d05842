"""MkDocs hooks that let the pages link as they do in the repository.

The README and the changelog become pages. Any other file that a page links to is copied into the
site as text. A link to a file that does not exist is left for MkDocs to report.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")


def on_files(files, config):
    for source, page in PAGES.items():
        files.append(File.generated(config, page, abs_src_path=str(ROOT / source)))
    for page in files.documentation_pages():
        for link in LINK.findall(page.content_string):
            path = _in_repository(link, page)
            if not files.get_file_from_path(_in_site(path)) and (ROOT / path).is_file():
                files.append(File.generated(config, _in_site(path), abs_src_path=str(ROOT / path)))


def on_page_markdown(markdown, page, **_):
    return LINK.sub(lambda link: _in_site(_in_repository(link[0], page.file)), markdown)


def _in_repository(link, page):
    return posixpath.normpath(link if page.src_uri in PAGES.values() else f"docs/{link}")


def _in_site(path):
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return PAGES.get(path) or f"source/{path.removeprefix('.')}.txt"
