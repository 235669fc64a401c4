"""Write a file whole or not at all."""

import os
import secrets
from pathlib import Path

from dpverify.audits.errors import InputError


def write_atomically(path: str | Path, text: str) -> None:
    """Replace `path` with `text`. A crash leaves the old file as it was."""
    target = Path(path)
    scratch = target.parent / f".{target.name}.{secrets.token_hex(4)}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("w", encoding="utf-8", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}; choose another path") from None
