"""The pytest plugin and the recipes in docs/testing.md, run on small projects."""

import re
import subprocess
import sys
import tomllib
from itertools import count

import pytest

from tests.support.reading import ROOT
from tests.support.streams import Say, stream
from tests.support.upstreams import Server

pytest_plugins = ["pytester"]
KEY = "made-up-and-secret"
CONFTEST = """
import httpx, pytest
from streamsig.http import Transport, Upstream

@pytest.fixture
def ask(streamsig_recording):
    http = httpx.Client(transport=Transport(Upstream("gemini", "URL", "m"), **streamsig_recording))

    def ask(text="Hi", status=200):
        body = {"model": "m", "messages": [{"role": "user", "content": text}]}
        response = http.post("http://any/chat/completions", json=body)
        assert status in (None, response.status_code), response.text
        print("ANSWER", response.text)

    return ask
"""


@pytest.fixture(scope="module")
def upstream():
    def behave(handler):
        answer = stream("gemini", [Say(f"Hello, {KEY} number {next(numbers)}")], size=99)
        handler.reply(*((401, b"No") if b"refuse" in handler.body else (200, answer)), set_cookie=KEY)

    numbers = count()
    with Server(behave=behave) as server:
        yield server


class Project:
    def __init__(self, pytester, upstream):
        self.pytester, self.upstream = pytester, upstream
        pytester.makeconftest(CONFTEST.replace("URL", upstream.url))

    def run(self, code, *options, calls, **outcomes):
        """Return what the tests were answered."""
        self.pytester.makepyfile(test_it=f"import pytest\n{code}")
        self.upstream.seen.clear()
        self.result = self.pytester.runpytest(
            "-p", "pytest_streamsig", "--strict-markers", "-s", "--assert=plain", "--tb=line", *options
        )
        self.result.assert_outcomes(**(outcomes or {"passed": 1}))
        assert len(self.upstream.seen) == calls
        return re.findall("ANSWER .*", self.result.stdout.str())

    @property
    def files(self):
        folder = self.pytester.path / "recordings/test_it"
        return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*")}


@pytest.fixture
def project(pytester, upstream, monkeypatch):
    def forget_the_project(_):
        """pytester would forget every module that a run has imported, and later tests would get second copies."""
        for name in ("conftest", "test_it"):
            sys.modules.pop(name, None)

    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", forget_the_project)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("_pytest.unraisableexception.gc_collect_harder", lambda _: None, raising=False)
    for name in ("CI", "BUILD_NUMBER"):
        monkeypatch.delenv(name, raising=False)
    return Project(pytester, upstream)


ONE = "def test_one(ask): ask(); ask('refuse', 401)"


def test_it_records_once_and_rewrites_only_after_a_pass(project):
    first, files = project.run(ONE, calls=2), project.files
    assert [path.parent.name for path in files] == ["test_one"] * 2
    assert project.run(ONE, calls=0) == first
    project.run(f"{ONE}; assert 0", "--streamsig-record=rewrite", calls=2, failed=1)
    assert project.files == files
    assert project.run(ONE, "--streamsig-record=rewrite", calls=2) == project.run(ONE, calls=0) != first
    project.run("def test_one(ask): pass", "--streamsig-record=rewrite", calls=0)
    assert not list(project.pytester.path.glob("recordings/*/*"))


def test_a_recording_of_only_a_refusal_is_replayed_and_a_change_names_the_option(project):
    refused = "def test_one(ask): ask('refuse', 401)"
    assert project.run(refused, calls=1) == project.run(refused, calls=0)
    project.run("def test_one(ask): ask('refuse!', 401)", "--tb=short", calls=0, failed=1)
    project.result.stdout.fnmatch_lines(["*differs at messages*", "*--streamsig-record=rewrite*"])


@pytest.mark.parametrize("variable", ["CI", "BUILD_NUMBER"])
def test_ci_calls_no_upstream_unless_the_option_says_so(project, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    tests = f"{ONE}\ndef test_quiet(ask): pass\ndef test_swallowing(ask): ask(status=None)"
    project.run(tests, "--tb=short", calls=0, passed=1, failed=2)
    project.result.stdout.fnmatch_lines(
        ["*_ test_one _*", "*--streamsig-record=once*", "*_ test_swallowing _*", "*=once*"]
    )
    project.run(tests, "--streamsig-record=once", calls=3, passed=3)


def test_only_a_test_that_passed_keeps_its_recording(project):
    tests = """
@pytest.fixture
def broken_before(ask): ask(); assert 0
@pytest.fixture
def broken_after(): yield; assert 0
def test_failed(ask): ask(); assert 0
def test_skipped(ask): ask(); pytest.skip()
def test_before(broken_before): pass
def test_after(broken_after, ask): ask()
@pytest.mark.xfail
def test_expected(ask): ask(); assert 0
@pytest.mark.xfail(strict=True)
def test_unexpected(ask): ask()
"""
    project.run(tests, calls=6, passed=1, failed=2, skipped=1, errors=2, xfailed=1)
    assert not project.files


def test_each_test_has_a_folder_that_any_file_system_accepts(project):
    tests = """
class TestA:
    def test_it(self, ask): ask()
@pytest.mark.parametrize("text", ["a/b", "A/b", "a:b", "../../up", "x" * 300 + "1", "x" * 300 + "2"])
def test_it(ask, text): ask(text)
"""
    project.run(tests, calls=7, passed=7)
    names = {path.parent.name.lower() for path in project.files}
    assert len(names) == 7 and "testa.test_it" in names and all(re.fullmatch(r"[\w.-]{1,91}", name) for name in names)


def test_markers_add_up(project):
    first = project.run("def test_one(ask): ask('Day 1: sun')", calls=1)
    marked = 'pytestmark = pytest.mark.streamsig(ignore=r"\\d+")\n@pytest.mark.streamsig(%s=["sun|rain"])\n'
    assert project.run(marked % "ignore" + "def test_one(ask): ask('Day 22: rain')", calls=0) == first
    project.run(marked % "ignores" + "def test_one(ask): pass", calls=0, errors=1)


def test_the_recipes_record_once_and_keep_the_key_out(project, upstream, monkeypatch):
    recipes = re.findall(r"^```py\n(.*?)^```$", (ROOT / "docs/testing.md").read_text(encoding="utf-8"), re.M | re.S)
    code = "\n".join(recipes).replace('Upstream("gemini"', f'Upstream("gemini", "{upstream.url}"')
    code += "def test_vcr(claude_with_vcr): test_a_greeting(claude_with_vcr)"
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    project.run(code, calls=2, passed=2)
    assert [headers["x-goog-api-key"] for _, headers in upstream.seen] == [KEY, KEY]
    monkeypatch.delenv("GEMINI_API_KEY")
    project.run(code.replace("2026-01-02", "2027-03-04"), calls=0, passed=2)
    saved = [*project.pytester.path.glob("recordings/**/*.har"), *project.pytester.path.glob("cassettes/**/*.yaml")]
    assert len(saved) == 2 and not any(KEY in path.read_text() for path in saved)


def test_the_entry_point_names_a_module_that_loads_nothing_of_streamsig():
    [module] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"].values()
    code = f"import sys, {module}; assert not {{'streamsig', 'httpx', 'msgspec'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
