"""The rules on what may import what. docs/development.md describes the layers."""

import ast
import subprocess
import sys
from dataclasses import dataclass
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest

from tests.support.reading import ROOT

LAYERS = {
    "vocabulary": ["errors", "notes", "limits", "models", "formats", "provenance", "events", "conversation"],
    "parts": ["streams", "requests"],
    "vendors": ["protocols", "providers"],
    "translation": ["translate", "signature", "gateway"],
    "package": [""],  # its own `__init__.py`
    "io": ["http", "testing", "cli", "__main__"],
}
RANK = {entry: rank for rank, entry in enumerate(entry for layer in LAYERS.values() for entry in layer)}

HTTP_AND_ASYNC = {"httpx", "httpx2", "httpx_sse", "httpcore", "h11", "aiohttp", "starlette", "uvicorn"}
HTTP_AND_ASYNC |= {"anyio", "asyncio", "trio", "http.client", "http.server", "urllib.request"}
# These come with an extra or an SDK, so a function may import them when it needs them.
OPTIONAL = {"aiohttp", "botocore", "google", "httptools", "httpx2", "starlette", "uvicorn", "uvloop", "yaml", "yarl"}
OPTIONAL |= {"opentelemetry", "redis"}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in sorted(ROOT.glob("streamsig/**/*.py"))}
PROTOCOL_FOLDERS = [module_name(path) for path in ROOT.glob("streamsig/protocols/*/__init__.py")]


@dataclass(frozen=True)
class Import:
    importer: str
    imported: str
    in_function: bool


def is_within(name, *packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


def entry_of(module):
    """Return the file or folder of `streamsig/` that holds the module."""
    return module.partition(".")[2].partition(".")[0]


def imported_names(node, package):
    """Return the dotted names that one statement imports. One of our own names is cut down to its module."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    source = resolve_name("." * node.level + (node.module or ""), package)
    names = [f"{source}.{alias.name}" for alias in node.names]
    return [source if source in MODULES and name not in MODULES else name for name in names]


def imports_in(path):
    tree = ast.parse(path.read_bytes())
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    inside_functions = {node for function in functions for node in ast.walk(function)}
    package = ".".join(path.parent.relative_to(ROOT).parts)
    for node in ast.walk(tree):
        for name in imported_names(node, package):
            yield Import(module_name(path), name, node in inside_functions)


IMPORTS = [found for path in MODULES.values() for found in imports_in(path)]
OWN_IMPORTS = [found for found in IMPORTS if is_within(found.imported, "streamsig")]


def imports_between(importer, imported):
    return [found for found in IMPORTS if is_within(found.importer, importer) and is_within(found.imported, imported)]


def output_of(program):
    """Run Python in a fresh process, where the tests have imported nothing yet."""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("import streamsig.http.proxy as proxy, json", ["streamsig.http.proxy", "json"]),
        ("from streamsig import events, Transcoder", ["streamsig.events", "streamsig"]),
        ("from ..http import proxy", ["streamsig.http.proxy"]),
        ("from urllib import request", ["urllib.request"]),
    ],
)
def test_every_form_of_import_is_seen(statement, expected):
    assert imported_names(ast.parse(statement).body[0], "streamsig.formats") == expected


def test_every_module_has_a_layer():
    assert [module for module in MODULES if entry_of(module) not in RANK] == []


def test_imports_run_one_way():
    assert [found for found in OWN_IMPORTS if RANK[entry_of(found.imported)] > RANK[entry_of(found.importer)]] == []


def test_imports_form_no_cycle():
    graph = TopologicalSorter()
    for found in OWN_IMPORTS:
        graph.add(found.importer, found.imported)
    graph.prepare()  # This raises CycleError, which lists the modules in the cycle.


def test_streams_and_requests_do_not_import_each_other():
    assert imports_between("streamsig.streams", "streamsig.requests") == []
    assert imports_between("streamsig.requests", "streamsig.streams") == []


@pytest.mark.parametrize("folder", sorted(PROTOCOL_FOLDERS))
def test_a_protocol_is_imported_only_by_itself_and_the_table(folder):
    outsiders = {found.importer for found in imports_between("streamsig", folder)} - {"streamsig.protocols"}
    assert [module for module in outsiders if not is_within(module, folder)] == []


def test_only_the_io_layer_imports_an_http_or_async_library():
    libraries = [found for found in IMPORTS if is_within(found.imported, *HTTP_AND_ASYNC)]
    assert [found for found in libraries if entry_of(found.importer) not in LAYERS["io"]] == []


def test_only_optional_libraries_are_imported_inside_functions():
    assert [found for found in IMPORTS if found.in_function and not is_within(found.imported, *OPTIONAL)] == []


def test_the_core_loads_no_http_stack():
    program = "import sys, streamsig; streamsig.Transcoder('chat', 'claude'); print(*sys.modules)"
    io_layer = [f"streamsig.{entry}" for entry in LAYERS["io"]]
    assert [name for name in output_of(program).split() if is_within(name, *HTTP_AND_ASYNC, *io_layer)] == []


def test_the_io_layer_imports_without_the_optional_libraries():
    """Python refuses to import a name whose entry in `sys.modules` is None."""
    block = f"import sys; sys.modules.update(dict.fromkeys({OPTIONAL}))"
    program = f"{block}; import streamsig.cli, streamsig.http, streamsig.testing; print(streamsig.http.Proxy.__name__)"
    assert output_of(program) == "Proxy\n"


def test_no_test_file_imports_another():
    imports = [found for path in ROOT.glob("tests/**/*.py") for found in imports_in(path)]
    from_tests = [found for found in imports if is_within(found.imported, "tests")]
    assert [found for found in from_tests if not is_within(found.imported, "tests.support")] == []
