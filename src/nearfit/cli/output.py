"""What commands print: results on standard output, progress and notes on standard error."""

import json
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from nearfit.cli.guard import check_outputs
from nearfit.data.addresses import without_credentials
from nearfit.errors import DataError
from nearfit.progress import listening

# Away from a terminal, progress is a line now and then, and quick work says nothing.
_QUIET_SECONDS = 3.0

_command: ContextVar[str] = ContextVar("command")
_spelling: ContextVar[Callable[[str], str]] = ContextVar("spelling")


@contextmanager
def invoked_as(tokens: Sequence[str], spelling: Callable[[str], str]) -> Iterator[None]:
    """Remember the command, which reports quote, and name options its way in all that is said."""
    token = _command.set(shlex.join(["nearfit", *map(without_credentials, tokens)]))
    spelt = _spelling.set(spelling)
    try:
        yield
    except DataError as error:
        raise DataError(spelling(str(error))) from error
    finally:
        _spelling.reset(spelt)
        _command.reset(token)


def tell(text: str) -> None:
    """Print to standard error. Control characters in users' text must not steer the terminal."""
    plain = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    print(plain, file=sys.stderr, flush=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    from rich.console import Console
    from rich.text import Text

    def line(task: str, done: int, total: int) -> str:
        return f"{task} ({min(done + 1, total):,} of {total:,})" if total else task

    if sys.stderr.isatty():
        with (
            Console(stderr=True).status("Starting") as status,
            listening(lambda *step: status.update(Text(line(*step)))),
        ):
            yield
        return
    last = time.monotonic()

    def now_and_then(task: str, done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_SECONDS:
            last = time.monotonic()
            tell(f"{line(task, done, total)} ...")

    with listening(now_and_then):
        yield


def write_rows(rows: Any, path: Path | None) -> str | None:
    """Write a table if it was asked for, and return where it went."""
    from nearfit.data.write import write_table
    from nearfit.progress import announce

    if path is None:
        return None
    announce("Writing the rows")
    layer = write_table(rows, path)
    return f"{path}, layer {layer}" if layer else str(path)


def write_report(shown: Any, path: Path | None, quoting_command: bool = True) -> None:
    from nearfit.progress import announce
    from nearfit.report import show

    if path is not None:
        announce("Writing the report")
        show.write_report(shown, path, _command.get() if quoting_command else None, _spelling.get())


def run_and_report(
    work: Callable[[], Any], inputs: Iterable[str], report: Path | None, as_json: bool
) -> None:
    """The whole of a command whose only file is its report."""
    from nearfit.report.show import REPORT_SUFFIXES

    check_outputs(inputs, (report, REPORT_SUFFIXES))
    with showing_progress():
        found = work()
        notes = found.notes
        write_report(found, report)
    finish(found, notes, as_json, report)


def print_json(record: dict[str, Any]) -> None:
    from nearfit.report.rewording import reworded

    print(json.dumps(reworded(record, _spelling.get()), indent=2, allow_nan=False))


def finish(shown: Any, notes: Iterable[str], as_json: bool, *written: Path | str | None) -> None:
    from rich.console import Console

    from nearfit.report import show

    if as_json:
        print_json(show.as_dict(shown))
    elif shown is not None:
        show.print_terminal(shown, Console(), _spelling.get())
    sys.stdout.flush()
    for note in notes:
        tell(_spelling.get()(f"note: {note}"))
    for path in filter(None, written):
        tell(f"Wrote {path}")
