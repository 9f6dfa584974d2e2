"""`clustertap top`: a sink that shows the targets' health, the busiest series or a source's view, and events."""

import io
import os
import shutil
import sys
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from rich.console import Console, Group, RenderableType

from pipeline.cli.views.top import entity_screen, screen
from pipeline.cli.views.top.board import Board
from pipeline.cli.views.top.entities import EntityTable
from pipeline.cli.views.top.keyboard import Selection, read_keys
from pipeline.errors import FatalError, ReaderGoneError, SinkError
from pipeline.io.stdout import StdoutWriter
from pipeline.records import Batch, Event
from pipeline.sink import Sink
from pipeline.status import TargetStatus
from pipeline.view import View

SERIES_VIEW = "series"
FRAME_SECONDS = 1.0
_MAX_EVENTS = 6

_ENTER_SCREEN = "\x1b[?1049h\x1b[?25l"  # the alternate screen, with no cursor
_LEAVE_SCREEN = "\x1b[?25h\x1b[?1049l"
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


class Top(Sink):
    """The live table. It draws through `StdoutWriter`, as rich's `Live` would block polls on a stalled terminal."""

    def __init__(
        self,
        health: Callable[[], Sequence[TargetStatus]],
        warnings: Sequence[str] = (),
        *,
        views: Sequence[View] = (),
        opening: str = SERIES_VIEW,
        own_metrics: bool = False,
    ) -> None:
        self._health = health
        self._warnings = warnings
        self._board = Board(own_metrics=own_metrics)
        self._tables = [EntityTable(view) for view in views]
        self._names = [*(view.name for view in views), SERIES_VIEW]
        self._selection = Selection(view=self._names.index(opening))
        self._has_keyboard = False
        self._key_pressed = anyio.Event()
        self._events: defaultdict[str, deque[Event]] = defaultdict(lambda: deque(maxlen=_MAX_EVENTS))  # by view
        self._changed = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        output = StdoutWriter()
        live = output.is_terminal and os.environ.get("TERM") != "dumb"
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._repaint if live else self._print_frames, output)
                if live and sys.stdin and sys.stdin.isatty():
                    self._has_keyboard = True
                    tasks.start_soon(read_keys, sys.stdin.fileno(), self.press)
                yield
                tasks.cancel_scope.cancel()
        except* SinkError as errors:
            raise FatalError(str(errors.exceptions[0])) from None

    async def write(self, batch: Batch) -> int:
        self._board.update(batch)
        for table in self._tables:
            table.update(batch)
            system = table.view.rows.partition(".")[0] + "."
            self._events[table.view.name].extend(event for event in batch.events if event.type.name.startswith(system))
        self._events[SERIES_VIEW].extend(batch.events)
        self._changed = True
        return 0

    def press(self, key: str) -> None:
        """Act on a key, and have the screen drawn again at once."""
        self._selection.press(key)
        self._key_pressed.set()

    async def frame(self, width: int, height: int, *, styled: bool = False) -> list[str]:
        """Return the lines of one screen."""
        heading = screen.heading(self._health(), len(self._board), width) + screen.warning_lines(self._warnings, width)
        latest = self._events[self._names[self._selection.view % len(self._names)]]
        shown = list(latest)[max(0, len(latest) - height // 8) :]
        events = screen.event_lines(shown, [table.view for table in self._tables], width)
        room = max(0, height - len(heading) - len(events) - 1 - self._has_keyboard)
        body, summary, keys = await self._body(width, room)
        text = io.StringIO()
        console = Console(file=text, width=width, height=height, force_terminal=styled)
        console.print(Group(*heading, *body, *events))
        lines = [line.rstrip() for line in text.getvalue().splitlines()[: height - self._has_keyboard]]
        if not self._has_keyboard:
            return lines
        with console.capture() as footer:
            console.print(screen.footer(summary, self._selection, keys), end="")
        return [*lines, *[""] * (height - 1 - len(lines)), footer.get()]

    async def _body(self, width: int, room: int) -> tuple[Sequence[RenderableType], str, list[str]]:
        """Return the chosen view with up to `room` rows, a summary of it, and the keys that work in it."""
        selection, count = self._selection, len(self._names)
        keys = ["/ filter", *[f"Tab {self._names[(selection.view + 1) % count]}"] * (count > 1), "q quit"]
        busiest = await self._board.busiest(room, selection)  # in any view, as this also forgets the ended series
        for table in self._tables:
            table.forget_ended()
        if self._names[selection.view % count] == SERIES_VIEW:
            rows = [(row, self._board.distinguishing_labels(row)) for row in busiest]
            return [screen.table(rows, width)], "busiest series", keys
        table = self._tables[selection.view % count]
        entities = table.rows()
        if not entities and table.view.empty and self._has_answered(table.view):
            return screen.warning_lines([table.view.empty], width), f"no {table.view.name}", keys
        lines, summary = entity_screen.table(table.view, entities, selection, width, room)
        return lines, summary, ["←→ sort", "r reverse", "↑↓", *keys]

    def _has_answered(self, view: View) -> bool:
        """Return whether the view's targets are up, and any rows of theirs would have arrived by now."""
        targets = [target for target in self._health() if target.source == view.rows.partition(".")[0]]
        return bool(targets) and all(target.up and (target.polls > 1 or not target.samples) for target in targets)

    async def _repaint(self, output: StdoutWriter) -> None:
        output.add_text(_ENTER_SCREEN)
        try:
            while True:
                self._key_pressed = anyio.Event()
                width, height = shutil.get_terminal_size()
                lines = await self.frame(width - 1, height, styled=True)  # clearing a full line erases its last cell
                frame = _HOME + f"{_CLEAR_LINE}\n".join(lines) + _CLEAR_BELOW
                output.add(frame.encode(output.encoding, errors="replace"))
                await output.flush()
                with anyio.move_on_after(FRAME_SECONDS):
                    await self._key_pressed.wait()
        finally:
            output.add_text(_LEAVE_SCREEN)
            with anyio.move_on_after(1, shield=True), suppress(ReaderGoneError, SinkError):
                await output.flush()

    async def _print_frames(self, output: StdoutWriter) -> None:
        while True:
            await anyio.sleep(FRAME_SECONDS)
            if self._changed:
                self._changed = False
                output.add_text("\n".join(await self.frame(*shutil.get_terminal_size((120, 30)))) + "\n\n")
                await output.flush()
