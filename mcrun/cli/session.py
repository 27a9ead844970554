"""The course of one command, from its flags to its exit status."""

import contextlib
import json
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mcrun import api, parsers
from mcrun.config import yaml_io
from mcrun.config.keys import KEYS
from mcrun.config.options import OPTIONS, parse_options
from mcrun.config.request import Request
from mcrun.errors import RESUME, InputError, Interrupted, McrunError, TooManyStates, counted, shown
from mcrun.progress import Progress
from mcrun.reports.text import printable

# Exit statuses
FAILED = 1
BAD_INPUT = 2
GATE_FAILED = 3
INTERRUPTED = 130

MOST_WARNINGS = 12
PATIENCE_SECONDS = 0.6
STUCK_SECONDS = 5
NOTHING_KEPT = "nothing was kept."


def say(kind: str, message: object) -> None:
    """Prints a message on standard error, after its `kind`, such as "warning"."""
    print(f"{kind}: {printable(message, keep=chr(10))}", file=sys.stderr)


class _Notes(logging.Handler):
    """Prints what mcrun logs as notes and warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        say("warning" if record.levelno >= logging.WARNING else "note", record.getMessage())


def exit_status(work: Callable[[], int]) -> int:
    """Does the work and returns its status. An expected error becomes a message and a status."""
    try:
        return work()
    except McrunError as error:
        say("error", error)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        say(
            "error", f"{error.strerror or error}{where}. Mend that, and run the same command again."
        )
        return FAILED
    except MemoryError:
        say("error", "out of memory. Use a smaller problem, or fewer --jobs.")
        return FAILED
    except KeyboardInterrupt:
        say("stopped", NOTHING_KEPT)
        return INTERRUPTED


def run_command(command: str, flags: dict[str, Any]) -> int:
    """Runs an experiment, prints its result, and returns the exit status."""
    logger = logging.getLogger("mcrun")
    logger.handlers = [_Notes()]
    logger.propagate = False
    logger.setLevel(logging.WARNING if flags["quiet"] else logging.INFO)
    return exit_status(lambda: _run(command, flags))


def _run(command: str, flags: dict[str, Any]) -> int:
    request = _request(flags)
    chosen = {name: flags[name] for name in OPTIONS if name in flags}
    options = parse_options(write=True, **chosen)
    gates = _gates(flags)

    progress = Progress()
    status = 0
    # What a user's simulator prints is no result.
    with (
        _prompt_exit(progress),
        contextlib.redirect_stdout(sys.stderr),
        _progress(progress, flags["quiet"]),
    ):
        try:
            result = api.run(command, request, options, progress)
        except Interrupted as interruption:
            result, status = interruption.result, INTERRUPTED
        except TooManyStates as error:
            if error.result is None:
                raise
            result, status = error.result, BAD_INPUT
        summary = result.summary
        if flags["plot"] and result.folder and not status:
            progress.begin("Drawing")
            try:
                summary["report"] = str(api.report(result.folder, flags["linear"]))
            except KeyboardInterrupt:  # the results themselves are written
                status = INTERRUPTED

    if flags["json"]:
        print(json.dumps(summary))
    if options.trace or not (flags["json"] or flags["quiet"]):
        from mcrun.cli import views

        views.show(result, trace_only=flags["json"] or flags["quiet"], to_stderr=flags["json"])
    sys.stdout.flush()
    if not flags["quiet"]:
        for note in summary["notes"][:MOST_WARNINGS]:
            say("note", note)
    for warning in summary["warnings"][:MOST_WARNINGS]:
        say("warning", warning)
    if len(summary["warnings"]) > MOST_WARNINGS:
        say("warning", f"summary.json has {len(summary['warnings']) - MOST_WARNINGS:,} more.")
    for failure in summary.get("failed", ()):
        say("error", f"{failure['combination']} failed: {failure['error']}")
        status = FAILED
    if status:
        return status
    if options.dry_run or not gates:
        return 0
    return _judge(gates, summary["worst"])


def _request(flags: dict[str, Any]) -> Request:
    """Returns the config file's keys, overridden by the flags and then by `--set`."""
    request = Request() if flags["config"] is None else Request.from_file(flags["config"])
    for key in KEYS:
        flag = f"--{key.replace('_', '-')}"
        if isinstance(given := flags[key], list):
            request = request.override(key, [_value(text, flag) for text in given], flag)
        elif given is not None:
            request = request.override(key, _value(given, flag), flag)
    for assignment in flags["set"] or ():
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set: got {shown(assignment)}; use KEY=VALUE, as in env.slip=0.2.")
        request = request.override(key.strip(), _value(text, f"--set {key}"), f"--set {key}")
    return request


def _value(text: str, flag: str) -> Any:
    """Returns the text as it is, unless it is YAML's null, or a list, mapping or quotation."""
    if text.startswith(("[", "{", '"', "'")) or text in yaml_io.NULLS:
        return yaml_io.Document(text, flag, Path()).value
    return parsers.Text(text)


def _gates(flags: dict[str, Any]) -> dict[str, float]:
    """Returns the limits of `--max-rmse` and `--max-regret`, by the names of their figures."""
    gates = {}
    for figure in ("rmse", "regret"):
        if (limit := flags.get(f"max_{figure}")) is not None:
            with parsers.about(f"--max-{figure}"):
                gates[figure] = parsers.number(0)(limit)
    return gates


def _judge(gates: dict[str, float], worst: Mapping[str, Any]) -> int:
    """Reports each gate that the worst seed fails, and returns the exit status."""
    status = 0
    for figure, limit in gates.items():
        if worst[figure] is None:
            problem = f"the {figure} is unknown"
        elif worst[figure] > limit:
            problem = f"the worst seed's {figure} is {worst[figure]:.4g}"
        elif figure == "rmse" and worst["unestimated_states"]:
            problem = f"no estimate for {counted(worst['unestimated_states'], 'reachable state')}"
        else:
            continue
        say("failed", f"--max-{figure} {limit:g}: {problem}.")
        status = GATE_FAILED
    return status


def _progress(progress: Progress, quiet: bool) -> contextlib.AbstractContextManager[Any]:
    if quiet or not sys.stderr.isatty():
        return contextlib.nullcontext()
    from mcrun.cli.progress_bar import display

    return display(progress)


@contextlib.contextmanager
def _prompt_exit(progress: Progress) -> Iterator[None]:
    """Lets Ctrl-C end the process promptly.

    Python notices Ctrl-C only between calls, and a compilation or a solve can be one long call.
    So a thread hears the signal too, and ends the process if that loses nothing, at a second
    Ctrl-C, or if a user's compiled function doesn't return.
    """
    listener, bell = socket.socketpair()
    bell.setblocking(False)

    def listen() -> None:
        with listener:
            stops = 0
            stuck = False
            while not (stuck or stops > 1):
                try:
                    heard = listener.recv(1)
                except TimeoutError:
                    stuck = bool(progress.stop.abandoning_threads())
                    continue
                if not heard:
                    return
                if heard[0] in (signal.SIGINT, signal.SIGTERM):
                    loses_nothing = progress.resumable or not progress.has_results
                    stops += 2 if loses_nothing else 1  # then there is no need to ask twice
                    listener.settimeout(STUCK_SECONDS)
            listener.settimeout(PATIENCE_SECONDS)
            with contextlib.suppress(TimeoutError):
                while listener.recv(1):
                    pass
                return  # the command has ended by itself
        why = RESUME if progress.resumable else NOTHING_KEPT
        os.write(2, b"\x1b[?25h\n" if os.isatty(2) else b"")  # the progress bar hid the cursor
        os.write(2, f"stopped: {why}\n".encode())
        os._exit(INTERRUPTED)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        # `timeout` and job schedulers ask in this way, and deserve their results too.
        signal.signal(signal.SIGTERM, _as_ctrl_c)
    threading.Thread(target=listen, daemon=True).start()
    earlier = signal.set_wakeup_fd(bell.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier)
        bell.close()


def _as_ctrl_c(number: int, frame: Any) -> None:
    if callable(handler := signal.getsignal(signal.SIGINT)):
        handler(signal.SIGINT, frame)
