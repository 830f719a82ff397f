"""The public names: each is exported and documented, and so is every type that its signature mentions."""

import inspect
import re
import symtable
import tomllib
import typing
from importlib import import_module

import httpx2
import pytest

import streamsig
from tests.support.reading import ROOT

PUBLIC_MODULES = [
    "streamsig",
    "streamsig.events",
    "streamsig.models",
    "streamsig.signature",
    "streamsig.signature.claude_shape",
    "streamsig.http",
    "streamsig.testing",
]
every_public_module = pytest.mark.parametrize("module", PUBLIC_MODULES)


def public_names(module):
    """Return the module's `__all__`. Without one, every name that it defines without an underscore is public."""
    loaded = import_module(module)
    symbols = symtable.symtable(inspect.getsource(loaded), module, "exec").get_symbols()
    defined = [symbol.get_name() for symbol in symbols if symbol.is_assigned()]
    return getattr(loaded, "__all__", [name for name in defined if name in vars(loaded) and not name.startswith("_")])


def exports(module):
    return {name: getattr(import_module(module), name) for name in public_names(module)}


def is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] == "streamsig"


def is_public(name):
    return not name.startswith("_") or name.endswith("__")


def annotations_of(value):
    """Yield the annotations of a function, or those of a class's public fields, methods and properties."""
    if isinstance(value, property):
        value = value.fget
    if not is_ours(value):
        return
    # httpx2 is optional, so the package imports it only for type checkers.
    hints = typing.get_type_hints(value, localns={"httpx2": httpx2}) if callable(value) else {}
    yield from (hint for name, hint in hints.items() if is_public(name))
    if inspect.isclass(value):
        for name, member in inspect.getmembers(value):
            if is_public(name) and not inspect.isclass(member):
                yield from annotations_of(member)


def our_classes_in(annotation):
    """Yield our classes in an annotation such as `list[Note] | None`. The parameters of a `Callable` are a list."""
    origin = typing.get_origin(annotation) or annotation
    if inspect.isclass(origin) and is_ours(origin):
        yield origin
    for argument in annotation if isinstance(annotation, list) else typing.get_args(annotation):
        yield from our_classes_in(argument)


def classes_in_signature(value):
    is_alias = typing.get_origin(value) is not None
    annotations = [value] if is_alias else annotations_of(value)
    return {found for annotation in annotations for found in our_classes_in(annotation)}


def test_the_types_in_a_signature_are_found():
    assert {streamsig.Limits, streamsig.events.TextDelta} <= classes_in_signature(streamsig.Transcoder)
    assert streamsig.Turn in classes_in_signature(streamsig.translate_request)


@every_public_module
def test_every_type_in_a_public_signature_is_exported(module):
    exported = {value for public in PUBLIC_MODULES for value in exports(public).values() if inspect.isclass(value)}
    hidden = {name: classes_in_signature(value) - exported for name, value in exports(module).items()}
    assert {name: classes for name, classes in hidden.items() if classes} == {}


@every_public_module
def test_every_public_name_is_listed_once(module):
    assert list(exports(module)) == list(public_names(module))


@every_public_module
def test_every_public_name_is_in_the_api_reference(module):
    code_spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    documented = set(re.findall(r"\w+", " ".join(code_spans)))
    assert exports(module).keys() - documented == set()


def test_the_package_is_built_with_the_version_that_it_reports():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert "version" in pyproject["project"]["dynamic"]
    source = (ROOT / pyproject["tool"]["hatch"]["version"]["path"]).read_text(encoding="utf-8")
    assert re.findall(r'^__version__ = "(\d+\.\d+\.\d+.*)"$', source, re.M) == [streamsig.__version__]
