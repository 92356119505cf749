"""Has pytest list its tests, or run them one at a time as kernbed's agent asks."""

from __future__ import annotations

import faulthandler
import itertools
import json
import linecache
import os
import signal
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import TYPE_CHECKING

import pytest
from _pytest.capture import DontReadFromInput

if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any

    from pytest import CollectReport, TestReport

# Taken out, so that a pytest which a test starts does not answer in our place.
REQUESTS = os.environ.pop("KERNBED_REQUESTS", None)
ANSWERS = os.environ.pop("KERNBED_ANSWERS", "")
# A test may replace sys.stdout, or have a fixture capture it.
OUTPUT = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")

# The files that could not be collected or were skipped whole. Each stands as a test.
uncollected: dict[str, CollectReport] = {}
# Those of the test that is running: its set-up, its call, any subtests and its teardown.
reports: list[TestReport] = []
# What the agent has asked for at the end.
farewell: dict[str, Any] = {}
# What has failed here, and is in no test's verdict.
own_failures: list[str] = []


def say(text: str) -> None:
    print("[kernbed]", text, file=OUTPUT, flush=True)


def name_of(node_id: str) -> str:
    """Gives `a.test_b::test_c` for `a/test_b.py::test_c`, as a slash would part a test from a subtest."""
    path, separator, rest = node_id.partition("::")
    module = path[: -len(".py")] if path.endswith(".py") else path
    name = module.replace("/", ".") + separator + rest
    return "".join(letter if letter.isprintable() else "?" for letter in name)[:1000] or "."


def own_places(description: object) -> list[tuple[str, int]]:
    """The frames of a failure outside Python's own library and the installed packages, the innermost last."""
    entries = getattr(getattr(description, "reprtraceback", None), "reprentries", [])
    places = [entry.reprfileloc for entry in entries if getattr(entry, "reprfileloc", None)]
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib"))
    own = [place for place in places if not os.path.abspath(place.path).startswith(libraries)]
    return [(os.path.abspath(place.path), place.lineno) for place in own]


def check_at(path: str, number: int) -> str:
    """That line of source. One that calls nothing, as `assert status == 0`, is about the line before it."""
    line = linecache.getline(path, number).strip()
    before = linecache.getline(path, number - 1).strip()
    is_bare = line.startswith("assert ") and "(" not in line
    return f"{before}; {line}" if is_bare and "=" in before and not before.startswith(("#", "def ")) else line


def why_failed(report: TestReport | CollectReport) -> list[str]:
    crash = getattr(report.longrepr, "reprcrash", None)
    # Those of pytest-check, which lets a test go on.
    checks = [line for line in report.longreprtext.splitlines() if line.startswith("FAILURE: ")]
    # Those of a doctest: its source up to the example, and then what that has given.
    for place, lines in getattr(report.longrepr, "reprlocation_lines", []):
        example = [line.partition(">>> ")[2] for line in lines if ">>> " in line][-1:]
        checks.append(f"{place.message} in `{''.join(example)}`: {lines[-1].strip()}")
    if checks or crash is None:
        return checks or [report.longreprtext.strip().rpartition("\n")[2]]
    *callers, (path, number) = own_places(report.longrepr) or [(str(crash.path), crash.lineno)]
    message, *more = crash.message.splitlines() or [""]
    # `assert 1 == 2` does not tell one check from another, and its source does.
    reasons = [f"{os.path.relpath(path)}:{number}: {message}", f"in `{check_at(path, number)}`", *more[:3]]
    reasons += [f"called by `{check_at(*caller)}`" for caller in callers[:1]]
    causes = [cause for _, cause, _ in getattr(report.longrepr, "chain", [])[:-1] if cause]
    reasons += [f"after {cause.message}" for cause in causes[:1]]
    if hasattr(report, "context"):
        reasons.append(f"in the subtest {report.context.msg or ''} {report.context.kwargs}")
    return [reason for reason in reasons if reason.strip()]


def why_skipped(report: TestReport | CollectReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail or 'it gave no reason'}"
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return reason.replace("Skipped: ", "", 1)


def give_verdict(all_reports: list[TestReport] | list[CollectReport]) -> None:
    failed = [report for report in all_reports if report.failed]
    own = [report for report in all_reports if not hasattr(report, "context")]
    skipped = [report for report in own if report.skipped]
    # Subtests make their test skip only if they all do.
    subtests = [report for report in all_reports if hasattr(report, "context")]
    if all(report.skipped for report in subtests):
        skipped += subtests
    for report in failed:
        print(report.longreprtext, file=OUTPUT)
        for title, text in report.sections:
            print(f"---- {title} ----\n{text}", file=OUTPUT)
    if failed:
        reasons = [" ".join(text.split())[:300] for report in failed[:20] for text in why_failed(report)]
        say("failed: " + "\t".join(reasons))
    elif skipped:
        say("skipped: " + " ".join(why_skipped(skipped[0]).split())[:300])
    elif any(report.when == "call" for report in own):
        say("passed")
    else:
        say("failed: pytest did not call it")


class Server:
    """Runs tests as pytest's own loop would, but only those that are asked for."""

    def __init__(self, session: pytest.Session) -> None:
        self.session = session
        self.items: dict[str, list[pytest.Item]] = {}
        for item in session.items:
            self.items.setdefault(name_of(item.nodeid), []).append(item)
        # A test leaves those fixtures standing that the one after it shares.
        self.next_of: dict[pytest.Item, pytest.Item] = dict(zip(session.items, session.items[1:]))

    def make_way_for(self, item: pytest.Item) -> None:
        """Tears down what was left for a test that another guest has taken."""
        try:
            self.session._setupstate.teardown_exact(item)
        except (Exception, pytest.fail.Exception):
            traceback.print_exc(file=OUTPUT)
            own_failures.append("a teardown")

    def run(self, name: str) -> None:
        if name in uncollected:
            give_verdict([uncollected[name]])
            return
        if name not in self.items:
            say("failed: pytest no longer collects it; the ids of parameters must be the same in every run")
            return
        reports.clear()
        for item in self.items[name]:
            self.make_way_for(item)
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=self.next_of.get(item))
        sys.stdout.flush()
        give_verdict(reports)

    def serve(self, requests: str) -> dict[str, Any]:
        """Gives the last request, which names the tests that pytest is to run by itself before it exits."""
        faulthandler.register(signal.SIGQUIT, file=OUTPUT, chain=True)
        server = os.getpid()
        with open(requests, encoding="utf-8") as lines, open(ANSWERS, "wb", buffering=0) as answers:
            for request in map(json.loads, lines):
                if "last" in request:
                    return dict(request)
                if "test" in request:
                    # By this name kernbed knows whose process a kernel fault has struck.
                    Path("/proc/self/comm").write_text(request["process"], encoding="utf-8")
                    self.run(request["test"])
                if os.getpid() != server:
                    # A child that the test forked has come back out of it.
                    os._exit(1)
                answers.write(b".")
        return {"last": []}


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, None]:
    """What pytest has captured would be lost with a test that hangs or kills the kernel."""
    if early_config.known_args_namespace.capture in ("fd", "sys"):
        # As when it captures, a test that reads its input fails.
        sys.stdin = DontReadFromInput()
    early_config.known_args_namespace.capture = "no"
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("dist", "no") != "no" and config.getoption("tx", None):
        raise pytest.UsageError(
            "the workers of xdist cannot run under kernbed; add -n0 to the suite's command"
        )
    config.option.capture = "no"
    # Every test is to get its verdict.
    config.option.maxfail = 0
    config.option.lf = config.option.stepwise = False


def pytest_collectreport(report: CollectReport) -> None:
    if not report.passed:
        uncollected[name_of(report.nodeid)] = report


def pytest_runtest_logreport(report: TestReport) -> None:
    reports.append(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_report_teststatus() -> Generator[None, Any, None]:
    """Keeps pytest's dots out of each test's output."""
    outcome = yield
    outcome.force_result((outcome.get_result()[0], "", ""))


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> bool:
    server = Server(session)
    if REQUESTS is None:
        print(file=OUTPUT)
        for name in [*server.items, *uncollected]:
            say(f"test {name}")
        # What the session does at its end is judged where its tests have run.
        os._exit(0)
    farewell.update(server.serve(REQUESTS))
    last = [item for name in farewell["last"] for item in server.items.get(name, [])]
    failing = set(farewell.get("failing", []))
    session.testscollected = max(session.testscollected, 1)
    for item, next_item in itertools.zip_longest(last, last[1:]):
        reports.clear()
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=next_item)
        if any(report.failed for report in reports) and name_of(item.nodeid) not in failing:
            own_failures.append(name_of(item.nodeid))
            say(f"culprit {own_failures[-1]}")
            reasons = [text for report in reports if report.failed for text in why_failed(report)]
            print("FAIL", " ".join(" ".join(reasons).split()), file=OUTPUT, flush=True)
    say("done")
    # Its exit status is to tell only of what has had no verdict yet.
    session.testsfailed = len(own_failures)
    if session.shouldfail or session.shouldstop:
        own_failures.append("a plug-in")
        print("FAIL", session.shouldfail or session.shouldstop, file=OUTPUT, flush=True)
        raise session.Failed
    return True


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    # A plug-in may count a failure for the whole, as for too little coverage. That does not hold for a part.
    if not farewell.get("whole") and not own_failures and session.exitstatus == pytest.ExitCode.TESTS_FAILED:
        session.exitstatus = pytest.ExitCode.OK
