"""The pytest plugin: the fixture `streamsig_recording`, its marker and its option.

pytest loads this module in every project of the environment, so only the fixture imports streamsig.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

_OPTION = "--streamsig-record"
_LONGEST_NAME = 80


@dataclass
class _Use:
    """One test's use of the fixture."""

    folder: Path
    old_files: list[Path]
    settings: dict[str, Any]
    has_only_passed: bool = True


_uses: dict[pytest.Item, _Use] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    is_ci = os.environ.get("CI") or os.environ.get("BUILD_NUMBER")  # pytest's own rule
    parser.getgroup("streamsig").addoption(
        _OPTION,
        choices=("once", "none", "rewrite"),
        default="none" if is_ci else "once",
        help="once: call the upstream if a test has no recording (the default); "
        "none: never call it (the default in CI); rewrite: always call it",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "streamsig(ignore=[...]): patterns for text that may differ from the recording")


@pytest.fixture
def streamsig_recording(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> dict[str, Any]:
    """The keyword arguments that make a streamsig gateway record this test once, and replay it afterwards."""
    from streamsig.testing.comparing import compiled
    from streamsig.testing.files import files_in
    from streamsig.testing.serving import NoRecording, record_once

    item, mode = request.node, request.config.getoption(_OPTION)
    ignore = []
    for marker in item.iter_markers("streamsig"):
        if marker.args or marker.kwargs.keys() - {"ignore"}:
            pytest.fail("the marker streamsig takes only ignore=[...]", pytrace=False)
        ignore += compiled(marker.kwargs.get("ignore", ()))
    folder = _folder_of(item)
    old_files = files_in(folder) if folder.is_dir() else []
    if old_files and mode != "rewrite":
        settings = record_once(folder, mode="none", ignore=ignore)
    elif mode == "none":
        settings = {"transport": NoRecording(f"this test has no recording; run it with {_OPTION}=once")}
    else:
        settings = record_once(tmp_path_factory.mktemp("streamsig"))
    _uses[item] = _Use(folder, old_files, settings)
    return dict(settings)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)  # the outermost wrapper sees what xfail made of the outcome
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if (use := _uses.get(item)) is None:
        return
    transport = use.settings["transport"]
    if getattr(transport, "was_asked", False):
        transport.was_asked = False
        if report.passed:  # the program under test has swallowed the error
            report.outcome, report.longrepr = "failed", transport.message
        report.sections.append(("streamsig", f"{use.folder}: {transport.message}"))
    elif report.failed and use.old_files and transport:
        report.sections.append(("streamsig", f"replayed {use.folder}; {_OPTION}=rewrite records it again"))
    use.has_only_passed &= report.passed
    if report.when == "teardown":
        del _uses[item]
        if use.has_only_passed and "record" in use.settings:
            _keep(use)


def _keep(use: _Use) -> None:
    """Put the new recording in the place of the old one. A test that made no request has no folder."""
    for path in sorted(Path(use.settings["record"]).iterdir()):
        use.folder.mkdir(parents=True, exist_ok=True)
        shutil.move(path, use.folder)
    for path in use.old_files:
        path.unlink()
    if use.old_files and not any(use.folder.iterdir()):
        use.folder.rmdir()


def _folder_of(item: pytest.Item) -> Path:
    """The name must suit every file system, and differ from other tests' even where case does not count."""
    name = ".".join([*(node.name for node in item.listchain() if isinstance(node, pytest.Class)), item.name])
    safe = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:_LONGEST_NAME]
    if safe != name:
        safe = f"{safe.rstrip('-')}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:10]}"
    return item.path.parent / "recordings" / item.path.stem / safe
