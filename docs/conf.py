"""Sphinx's settings. The source folder is the repository, so that the README and the changelog are pages."""

from pathlib import Path

from sphinx import addnodes

# Autodoc rewrites BaseModel's annotations, after which the models that AG2 uses could not be defined.
import ag2_tealtiger.v1  # noqa: F401

project = "ag2-tealtiger"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst", "docs/api/*.rst"]
exclude_patterns = [".*", "build"]
root_doc = "docs/index"
html_theme = "furo"
html_title = project
html_show_copyright = html_use_index = False
myst_heading_anchors = 4

default_role = "code"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
python_use_unqualified_type_names = True

# Each of our types in a signature must be in the reference. Other projects' have no page to link to.
nitpicky = True
nitpick_ignore_regex = [("py:.*", r"(?!(ag2_)?tealtiger).*"), ("py:.*", r".*\.(T|P|OnDecision|OnReferral)")]


def drop_internal(app, doctree):
    """A docstring that starts with "Internal:" marks a member that only the package itself uses."""
    for member in list(doctree.findall(addnodes.desc)):
        if member[-1].astext().startswith("Internal:"):
            member.parent.remove(member)
            for name in member[0]["ids"]:
                del app.env.domains["py"].objects[name]


def unlink_folders(app, doctree):
    """A linked file becomes a download. A folder cannot, so one that exists is only named."""
    for link in list(doctree.findall(addnodes.pending_xref)):
        if link["reftype"] == "myst" and Path(doctree["source"]).parent.joinpath(link["reftarget"]).is_dir():
            link.replace_self(link.children)


def setup(app):
    app.connect("doctree-read", drop_internal, priority=0)
    app.connect("doctree-read", unlink_folders)
