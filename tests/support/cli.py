"""Runs the real command line in a process of its own, forked from one that has done the slow imports."""

import json
import os
import resource
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import count

from tests.support.fork_server import CONTEXT


def _command(arguments, env, cwd, out, err, file_limit, clock):
    from specdsl.cli.main import main

    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None  # the server that we were forked from may have chosen one
    os.chdir(cwd)
    for number, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the suite may run under nohup
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    if clock:
        clock.install()
    sys.argv = ["specdsl", *arguments]
    main()


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def __repr__(self):
        return f"exit {self.code}\n{self.out[-2000:]}\n{self.err[-4000:]}"


class Process:
    def __init__(self, process, out, err):
        self._process, self._out, self._err = process, out, err
        self.pid = process.pid

    @property
    def alive(self):
        return self._process.is_alive()

    @property
    def said(self):
        """Its standard error so far."""
        return self._err.read_text() if self._err.exists() else ""

    def kill(self, number=signal.SIGKILL):
        if self.alive:
            os.kill(self.pid, number)

    def wait(self, timeout=180):
        self._process.join(timeout)
        hung = self.alive
        self.kill()
        self._process.join()
        texts = [path.read_text() if path.exists() else "" for path in (self._out, self._err)]
        result = Result(self._process.exitcode, *texts)
        assert not hung, f"it did not end: {result}"
        return result


class Cli:
    def __init__(self, scratch, cwd):
        self._scratch, self._cwd, self._numbers, self._started = scratch, cwd, count(), []

    def start(self, *arguments, env=None, cwd=None, file_limit=None, clock=None):
        # No test may see the developer's own keys.
        inherited = {name: value for name, value in os.environ.items() if "API_KEY" not in name}
        inherited["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), inherited.get("PATH", "")])  # noqa: PTH120
        env = {name: str(value) for name, value in {**inherited, **(env or {})}.items() if value is not None}
        number = next(self._numbers)
        streams = [self._scratch / f"{number}.{name}" for name in ("out", "err")]
        given = (
            [str(argument) for argument in arguments],
            env,
            cwd or self._cwd,
            *streams,
            file_limit,
            clock,
        )
        process = CONTEXT.Process(target=_command, args=given)
        process.start()
        self._started.append(Process(process, *streams))
        return self._started[-1]

    def __call__(self, *arguments, **options):
        return self.start(*arguments, **options).wait()

    def ok(self, *arguments, **options):
        result = self(*arguments, **options)
        assert result.code == 0, result
        return result

    def rows(self, path, query):
        return self.ok("sql", path, query, "--format", "json").json

    def close(self):
        for process in self._started:
            process.kill()


def wait_until(condition, timeout=120):
    """The timeout only ends a hang. No test may depend on it."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.thread_time()
        if condition():
            return
        assert time.monotonic() < deadline, "the condition never came true"
        # A condition that parses a journal would otherwise take a whole core from what it waits for.
        time.sleep(min(0.1, max(0.005, 10 * (time.thread_time() - began))))
