"""Zip archives, which is what xlsx workbooks and Inspect's `.eval` logs are."""

import io
import sys
import zlib

from specdsl.errors import InputError
from specdsl.readers.text import check_size

# Inspect compresses with Zstandard, which zipfile reads from Python 3.14.
if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_FAULTS = (zipfile.BadZipFile, ZstdError, zlib.error, ValueError, RuntimeError, EOFError, OSError)


def is_zip(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def damaged(name: str) -> InputError:
    return InputError(f"{name} is damaged or incomplete", "Save or copy it again.")


class Archive:
    def __init__(self, data: bytes, name: str) -> None:
        self.name = name
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(data))
        except _FAULTS:
            raise damaged(name) from None
        # Of two members with one name, the later one counts.
        self.sizes: dict[str, int] = {member.filename: member.file_size for member in self._zip.infolist()}

    def read(self, member: str) -> bytes:
        check_size(self.sizes[member], f"{member} in {self.name}")
        try:
            with self._zip.open(member) as stream:
                # Small reads bound what a member that understates its size can expand to.
                return b"".join(iter(lambda: stream.read(4096), b""))
        except _FAULTS:
            raise damaged(self.name) from None
