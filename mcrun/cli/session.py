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
from typing import Any

from mcrun import api
from mcrun.cli.flags import only_value, request_of
from mcrun.config.options import OPTIONS, Options, parse_options
from mcrun.errors import RESUME, InputError, Interrupted, McrunError, TooManyStates, counted
from mcrun.messages import Message, announce, notes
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

logger = logging.getLogger("mcrun")


def say(kind: str, message: object) -> None:
    """Prints a message on standard error, after its `kind`, such as "warning"."""
    print(f"{kind}: {printable(message, keep=chr(10))}", file=sys.stderr)


class _Notes(logging.Handler):
    """Prints what mcrun logs as notes and warnings."""

    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        """A warning that was announced early is in the summary too, but is said only once."""
        if (message := record.getMessage()) not in self.said:
            self.said.add(message)
            say("warning" if record.levelno >= logging.WARNING else "note", message)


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
    logger.handlers = [_Notes()]
    logger.propagate = False
    logger.setLevel(logging.WARNING if flags["quiet"] else logging.INFO)
    return exit_status(lambda: _run(command, flags))


def _run(command: str, flags: dict[str, Any]) -> int:
    request = request_of(command, flags)
    chosen = {name: only_value(name, flags[name]) for name in OPTIONS if name in flags}
    options = parse_options(command, chosen, write=True)

    progress = Progress()
    status = 0
    # What a user's simulator prints is no result.
    with (
        _prompt_exit(progress),
        contextlib.redirect_stdout(sys.stderr),
        _progress(progress, options.quiet),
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
        if options.plot and result.folder and not status:
            progress.begin("Drawing")
            try:
                summary["report"] = str(api.report(result.folder, options.linear))
            except KeyboardInterrupt:  # the results themselves are written
                status = INTERRUPTED

    if options.json:
        print(json.dumps(summary))
    if options.trace or not (options.json or options.quiet):
        from mcrun.cli import views

        views.show(result, trace_only=options.json or options.quiet, to_stderr=options.json)
    sys.stdout.flush()
    announce(*notes(summary["notes"][:MOST_WARNINGS]))
    announce(*map(Message, summary["warning_kinds"], summary["warnings"][:MOST_WARNINGS]))
    if len(summary["warnings"]) > MOST_WARNINGS:
        say("warning", f"summary.json has {len(summary['warnings']) - MOST_WARNINGS:,} more.")
    for failure in summary.get("failed", ()):
        say("error", f"{failure['combination']} failed: {failure['error']}")
        status = FAILED
    if status:
        return status
    return 0 if options.dry_run else _judge(options, summary)


def _judge(options: Options, summary: Mapping[str, Any]) -> int:
    """Reports each gate that the worst seed fails, and returns the exit status."""
    status = 0
    for figure, limit in (("rmse", options.max_rmse), ("regret", options.max_regret)):
        if limit is None:
            continue
        worst = summary["worst"]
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
