"""The API reference covers every public name, and each name in it has a docstring.

A member whose docstring starts with `Internal:` is left out of the reference.
"""

import ast
import importlib
import inspect
import re
import sys
from functools import cache
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name

import pytest

pytest.importorskip("autogen")

PUBLIC_MODULES = [
    *("ag2_tealtiger", "ag2_tealtiger.testing", "tealtiger", "tealtiger.detect", "tealtiger.policies"),
    *("tealtiger.state", "tealtiger.storage", "tealtiger.storage.conformance"),
]
PAGES = "\n".join(page.read_text("utf-8") for page in (Path(__file__).parents[1] / "docs/api").glob("*.rst"))
REFERENCE = dict(re.findall(r"^\.\. auto\w+:: ([\w.]+).*\n(.*)", PAGES, re.MULTILINE))
"""The dotted name of each entry, and its option if it has one."""


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith(("tealtiger", "ag2_tealtiger"))


@cache
def tree_of(module_name):
    return ast.parse(inspect.getsource(sys.modules[module_name]))


def defined_in(body):
    """The name, docstring and resulting type of each function, class, variable and `self.` attribute."""
    for node, following in pairwise([*body, None]):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, ast.get_docstring(node), getattr(node, "returns", None)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            for each in getattr(target, "elts", [target]):
                name = ast.unparse(each).removeprefix("self.")
                yield name, following.value.value if is_text else None, getattr(node, "annotation", None)


def members_of(cls):
    """By name: the nearest docstring among the class and its bases, and the types that it gives."""
    members = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        [body] = [n.body for n in tree_of(base.__module__).body if getattr(n, "name", "") == base.__name__]
        init = [line for node in body if getattr(node, "name", "") == "__init__" for line in node.body]
        on_self = [each for each in defined_in(init) if f"self.{each[0]}" in "".join(map(ast.unparse, init))]
        for name, doc, annotation in [*defined_in(body), *on_self]:
            known_doc, types = members.get(name, (None, []))
            members[name] = doc or known_doc, [*types, *types_in(annotation, base.__module__)]
    return {name: each for name, each in members.items() if name.isidentifier() and name[0] != "_"}


def types_in(annotation, module_name):
    names = [node.id for node in ast.walk(annotation or ast.Pass()) if isinstance(node, ast.Name)]
    found = (vars(sys.modules[module_name]).get(name) for name in names)
    return [each for each in found if inspect.isclass(each) and is_ours(each)]


def shown(path):
    """The name, docstring and resulting types of an entry, and of each member that the reference shows."""
    thing, option = resolve_name(path), REFERENCE[path].strip()
    module, _, name = path.rpartition(".")
    if inspect.isclass(thing) or inspect.isfunction(thing):
        module = thing.__module__
    [(doc, annotation)] = [each[1:] for each in defined_in(tree_of(module).body) if each[0] == name]
    yield path, doc, types_in(annotation, module)
    if option.startswith(":members:"):
        members = members_of(thing)
        for name in option.replace(",", "").split()[1:] or members:
            if not (members[name][0] or "").startswith("Internal:"):
                yield f"{path}.{name}", *members[name]


def test_each_name_in_the_reference_has_a_docstring():
    assert [name for path in REFERENCE for name, doc, _ in shown(path) if not doc] == []


def test_the_reference_has_every_exported_name():
    listed = [resolve_name(path) for path in REFERENCE]
    modules = map(importlib.import_module, PUBLIC_MODULES)

    assert [
        name for module in modules for name in module.__all__ if getattr(module, name) not in listed
    ] == []


def test_the_reference_has_every_type_that_its_names_give():
    given = {each for path in REFERENCE for _, _, types in shown(path) for each in types}

    assert given and given - {resolve_name(path) for path in REFERENCE} == set()
