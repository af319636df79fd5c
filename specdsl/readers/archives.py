"""Zip archives, which is what xlsx workbooks and Inspect's `.eval` logs are."""

import io
import zipfile

from specdsl.errors import InputError


def is_zip(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def open_zip(data: bytes, name: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(io.BytesIO(data))
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise damaged(name) from None


def damaged(name: str) -> InputError:
    return InputError(f"{name} is damaged or incomplete", "Save or copy it again.")
