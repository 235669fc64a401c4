"""A journal of an audit's decisions and counts, from which a killed audit carries on."""

import hashlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from dpverify.audits.errors import InputError
from dpverify.audits.files import write_atomically

FORMAT = "dpverify-checkpoint"
VERSION = 1
SAVE_EVERY = 1.0  # seconds

Value = TypeVar("Value")


class Journal:
    """Steps in the order taken. A resumed audit reads them back in place of taking them again."""

    def __init__(self, path: Path | None, audit: dict[str, Any]) -> None:
        self._path = path
        self._audit = audit
        self._steps: list[Any] = []
        self._position = 0
        self._earlier = 0.0
        stored = _read(path) if path else None
        if stored:
            changed = [key for key in audit if stored["audit"].get(key) != audit[key]]
            if changed:
                raise InputError(
                    f"{path} is the checkpoint of another audit (it differs in "
                    f"{', '.join(changed)}); repeat that audit's options, or name a new file"
                )
            self._steps, self._earlier = stored["steps"], stored["seconds"]
        self._started = self._saved = time.monotonic()
        self.save()  # a path that cannot be written should fail now, not an hour in

    @property
    def seconds(self) -> float:
        """Time spent on the audit, before the last kill too."""
        return self._earlier + time.monotonic() - self._started

    def step(self, take: Callable[[], Value]) -> Value:
        """The next step's JSON value. Changes made to it later are saved too."""
        if self._position == len(self._steps):
            self._steps.append(take())
            self.save_if_due()
        self._position += 1
        value: Value = self._steps[self._position - 1]
        return value

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved > SAVE_EVERY:
            self.save()

    def save(self) -> None:
        if self._path:
            body = {"audit": self._audit, "seconds": self.seconds, "steps": self._steps}
            stored = {"format": FORMAT, "version": VERSION, "sha256": _digest(body), **body}
            write_atomically(self._path, json.dumps(stored, allow_nan=False))
        self._saved = time.monotonic()


def checkpoint_seed(path: str | Path) -> int | None:
    """The seed of the audit saved at `path`, or None if there is no such file yet."""
    stored = _read(Path(path))
    return stored["audit"]["seed"] if stored else None


def _digest(body: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()


def _read(path: Path) -> Any:
    try:
        stored = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; name another file") from None
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InputError(f"{path} is not a dpverify checkpoint; name a new file")
    if stored.get("version") != VERSION:
        raise InputError(
            f"{path} is a version {stored.get('version')} checkpoint, and this dpverify reads "
            f"version {VERSION}; resume it with the release that wrote it, or name a new file"
        )
    if stored.get("sha256") != _digest({k: stored.get(k) for k in ("audit", "seconds", "steps")}):
        raise InputError(f"{path} was changed after it was written; name a new file")
    return stored
