"""Which instruction rules each limit: the flag or config that a loop starts with, or a live change.

The newer one wins. A restart with the same value is no new instruction, so a live change stays.
"""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from foveate.edge.control.budget import LIMITS, Budget
from foveate.edge.documents import read_document, write_document
from foveate.edge.progress import log

FORMAT = 1


class _Circumstances(msgspec.Struct, frozen=True):
    time: float  # Unix seconds
    started_with: float | None


class _Saved(msgspec.Struct):
    foveate_format: int
    changes: dict[str, float | None]
    circumstances: dict[str, _Circumstances] = {}  # a release before 0.3 saves none


class Instructions:
    def __init__(self, start: Budget, configs: Mapping[str, Path], folder: Path | None) -> None:
        """`configs` has the fields of `start` that are from a file. `folder` keeps the changes."""
        self._start, self._configs = start, configs
        self._path = folder / "budget.json" if folder else None
        self._saved = self._live = _Saved(FORMAT, {})
        if self._path and self._path.exists():
            self._saved = read_document(self._path, _Saved, FORMAT)
            self._live = self._still_in_force(self._saved, self._path.stat().st_mtime)
        for name, (field, _, unit) in LIMITS.items():
            if field in self._live.changes and (value := getattr(start, field)):
                log.warning("Not using %s %g %s: it was %s.", name, value, unit, self._origin(name))

    def _still_in_force(self, saved: _Saved, saved_at: float) -> _Saved:
        kept = _Saved(FORMAT, {})
        for field in set(saved.changes) & set(Budget.__struct_fields__):
            value, start = saved.changes[field], getattr(self._start, field)
            made = saved.circumstances.get(field, _Circumstances(saved_at, start))
            is_overruled = start not in (None, made.started_with)
            if value is None:
                # Running with no limit is the riskier mistake. A flag may have been typed just now.
                config, is_dated = self._configs.get(field), field in saved.circumstances
                is_overruled |= not config or not (is_dated or config.stat().st_mtime < saved_at)
            if not is_overruled:
                kept.changes[field] = value
                kept.circumstances[field] = _Circumstances(made.time, start)
        return kept

    def budget(self) -> Budget:
        return self._start.changed(self._live.changes)

    def _origin(self, name: str) -> str | None:
        field, _, _ = LIMITS[name]
        if made := self._live.circumstances.get(field):
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(made.time))
            return f"{'set' if self._live.changes[field] else 'cleared'} live on {when}"
        if getattr(self._start, field) is None:
            return None
        return f"the config {self._configs[field].name}" if field in self._configs else f"--{name}"

    def origins(self) -> dict[str, str]:
        return {name: origin for name in LIMITS if (origin := self._origin(name))}

    def change(self, changes: Mapping[str, float | None]) -> None:
        self.budget().changed(dict(changes))  # a wrong one is refused before anything is saved
        made = {f: _Circumstances(time.time(), getattr(self._start, f)) for f in changes}
        live = _Saved(FORMAT, {**self._live.changes, **changes}, self._live.circumstances | made)
        # Where there is no limit to lift, there is nothing to remember.
        self._keep(live, {f for f, to in live.changes.items() if to or getattr(self._start, f)})

    def restore_configured(self) -> None:
        self._keep(self._live, self._live.changes.keys() - self._configs.keys())

    def forget_the_overruled(self) -> None:
        """Or they would come back with the value that they were once made over."""
        with contextlib.suppress(OSError):  # it runs on a full disk too
            self._keep(self._live, set(self._live.changes))

    def _keep(self, live: _Saved, fields: set[str]) -> None:
        kept = _Saved(
            FORMAT,
            {field: live.changes[field] for field in sorted(fields)},
            {field: live.circumstances[field] for field in sorted(fields)},
        )
        if self._path and kept != self._saved:
            write_document(self._path, kept)
        self._saved = self._live = kept
