"""MkDocs' hooks, which let the same pages read well both on GitHub and as a site.

The README becomes the home page, and the reference is generated. A file of the repository that a
page links to gets a page of its own. A public name such as `df.fuse` links to its entry.
"""

import os
import re
from pathlib import Path
from typing import Any

import reference
from mkdocs.structure.files import File

ROOT = reference.ROOT
DOCS = ROOT / "docs"
TOP_PAGES = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
REFERENCE = reference.pages()
NAMES = reference.documented(REFERENCE)

# In each pattern the first alternative matches what must be left as it is: code, and others' links.
LINK = re.compile(r"```.*?```|`[^`]*`|\]\((?!https?:)(?P<path>[^)#]+)(?P<anchor>[^)]*)\)", re.S)
NAME = re.compile(r"```.*?```|\[[^\]]*\]\(|`df\.(?P<name>[\w.]+)(?:\(\))?`|`[^`]*`", re.S)


def source_page(path: Path) -> str:
    """Shows a file of the repository, or lists a folder. Search finds only the public headers."""
    name = path.relative_to(ROOT).as_posix()
    if path.is_dir():
        body = "\n".join(f"- `{x.name}`" for x in sorted(path.iterdir()) if x.name != "__pycache__")
    else:
        language = {".h": "cpp", ".cpp": "cpp", ".py": "python"}.get(path.suffix, "text")
        body = f"````{language}\n{path.read_text()}````"
    excluded = name not in reference.public_headers()
    return f"---\nsearch: {{exclude: {excluded}}}\n---\n# `{name}`\n\n{body}\n"


def on_files(files: Any, config: Any) -> Any:
    pages = {uri: (path, path.read_text()) for path, uri in TOP_PAGES.items()}
    pages |= {uri: (DOCS / uri, text) for uri, text in REFERENCE.items()}
    for file in files.documentation_pages():
        pages[file.src_uri] = DOCS / file.src_uri, file.content_string
        files.remove(file)
    sources: dict[str, str] = {}

    def address(target: Path) -> str:
        """A target that does not exist gets no page, so MkDocs reports the link to it."""
        if target in TOP_PAGES:
            return TOP_PAGES[target]
        if target.is_relative_to(DOCS):
            return target.relative_to(DOCS).as_posix()
        uri = f"source/{target.relative_to(ROOT).as_posix()}.md"
        if target.exists():
            sources[uri] = source_page(target)
        return uri

    def for_the_site(uri: str, path: Path, text: str) -> str:
        def link(found: re.Match[str]) -> str:
            if not found["path"]:
                return found[0]
            target = address(Path(os.path.normpath(path.parent / found["path"])))
            return f"]({os.path.relpath(target, Path(uri).parent)}{found['anchor']})"

        def name(found: re.Match[str]) -> str:
            full = f"detfuse.{found['name']}"
            return f"[{found[0]}][{full}]" if full in NAMES else found[0]

        return NAME.sub(name, LINK.sub(link, text))

    texts = {uri: for_the_site(uri, *page) for uri, page in pages.items()}
    for uri, text in (texts | sources).items():
        files.append(File.generated(config, uri, content=text))
    return files
