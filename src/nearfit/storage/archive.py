"""The zip file: a manifest and its arrays, with every size checked before anything is unpacked."""

import io
import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from nearfit.errors import DataError

Manifest = dict[str, Any]

FORMAT, VERSION = "nearfit-model", 2
MANIFEST = "manifest.json"
MAX_BYTES = 8 << 30
MAX_MANIFEST_BYTES = 64 << 20
MAX_HEADER_BYTES = 1024
MAX_RATIO = 250
SMALL_BYTES = 16 << 20  # too little to do harm, however well it was packed
ARRAY_KINDS = "biufcmMU"
NOT_A_MODEL = "It is not a nearfit model. Make one with `result.save(path)`."


def write_archive(
    path: Path, manifest: Manifest, arrays: Mapping[str, np.ndarray], packed: bool = True
) -> None:
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":")).encode()
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED) if packed else (zipfile.ZIP_STORED,):
        with zipfile.ZipFile(path, "w") as archive:
            _add(archive, MANIFEST, text, method)
            for name, array in arrays.items():
                content = io.BytesIO()
                npy.write_array(content, array, version=(1, 0), allow_pickle=False)
                _add(archive, name, content.getvalue(), method)
        if not _too_tight(archive, path.stat().st_size):
            return


def _add(archive: zipfile.ZipFile, name: str, content: bytes, method: int) -> None:
    member = zipfile.ZipInfo(name)  # dated 1980, so that the same model gives the same bytes
    member.create_system, member.external_attr = 3, 0o644 << 16
    archive.writestr(member, content, method, compresslevel=1)


def _too_tight(archive: zipfile.ZipFile, packed: int) -> bool:
    unpacked = sum(member.file_size for member in archive.infolist())
    return unpacked > max(SMALL_BYTES, MAX_RATIO * packed)


def too_large(what: str) -> DataError:
    return DataError(f"It is too large: {what}. Use a model with fewer rows or terms.")


class Archive:
    """An open file. Whatever is read from it is charged to one allowance."""

    def __init__(self, file: BinaryIO) -> None:
        start, packed = file.read(30 + len(MANIFEST)), file.seek(0, io.SEEK_END)
        try:
            self._zip = zipfile.ZipFile(file)
        except zipfile.BadZipFile:
            if start.endswith(MANIFEST.encode()):
                raise ValueError("it is truncated") from None
            raise DataError(NOT_A_MODEL) from None
        if MANIFEST not in self._zip.namelist():
            raise DataError(NOT_A_MODEL)
        if _too_tight(self._zip, packed):
            raise too_large(f"it would unpack to over {MAX_RATIO} times its size")
        # Equal arrays are stored once and read several times, hence the factor.
        unpacked = sum(member.file_size for member in self._zip.infolist())
        self._allowance = max(SMALL_BYTES, 1000 * unpacked)
        self._spent = 0

    def charge(self, size: int) -> None:
        self._spent += size
        if self._spent > (limit := min(MAX_BYTES, self._allowance)):
            raise too_large(f"it would take over {limit:,} bytes of memory")

    def manifest(self) -> Manifest:
        member = self._member(MANIFEST)
        if member.file_size > MAX_MANIFEST_BYTES:
            raise too_large(f"its manifest is over {MAX_MANIFEST_BYTES:,} bytes")
        with self._zip.open(member) as stream:
            manifest = json.loads(stream.read(member.file_size))
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise DataError(NOT_A_MODEL)
        return manifest

    def array(self, name: str) -> np.ndarray:
        member = self._member(name)
        with self._zip.open(member) as stream:
            if npy.read_magic(stream) != (1, 0):
                raise ValueError(f"{name} is not in version 1.0 of the .npy format")
            shape, _, dtype = npy.read_array_header_1_0(stream, max_header_size=MAX_HEADER_BYTES)
            if dtype.kind not in ARRAY_KINDS or not dtype.itemsize:
                raise ValueError(f"{name} holds {dtype} values, which are never read")
            if math.prod(shape) * dtype.itemsize != member.file_size - stream.tell():
                raise ValueError(f"{name} does not hold the {shape} values that its header claims")
            self.charge(max(shape, default=0) if 0 in shape else 0)
            stream.seek(0)
            array = npy.read_array(stream, allow_pickle=False)
        return array.astype(dtype.newbyteorder("="), copy=False)

    def _member(self, name: str) -> zipfile.ZipInfo:
        member = self._zip.getinfo(name)
        if member.compress_type not in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
            raise ValueError(f"{name} is packed by a method other than deflate")
        self.charge(member.file_size)
        return member
