"""Files in results. The bytes stay in the store; plans and histories see a small description."""

import mimetypes
import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

from sagaplan.errors import BadInput
from sagaplan.plan import limits
from sagaplan.plan.jsondata import OverLimit


@dataclass(frozen=True)
class FileAccess:
    """How the call in hand reaches stored files, and the files that it has made."""

    fetch: Callable[[str], bytes]
    made: dict[str, bytes]


FILE_ACCESS: ContextVar[FileAccess | None] = ContextVar("shelf", default=None)


class File:
    """Bytes with a name. As JSON it is `{"file": ID, "name", "media_type", "size"}`."""

    def __init__(self, name: str, data: bytes | str, media_type: str | None = None) -> None:
        content = data.encode() if isinstance(data, str) else bytes(data)
        if len(content) > limits.RESULT_BYTES:
            raise OverLimit(f"The file {name!r} is over the limit of 64 MiB. Return a link to it instead.")
        self.name = name
        self.media_type = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
        self.size = len(content)
        self.id = sha256(content).hexdigest()
        self._data: bytes | None = content

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> "File":
        return cls(Path(path).name, Path(path).read_bytes(), media_type)

    def read(self) -> bytes:
        if self._data is None:
            if (file_access := FILE_ACCESS.get()) is None:
                raise BadInput(f"Outside a tool, read {self.name!r} with: await run.download(file)")
            self._data = file_access.fetch(self.id)
        return self._data

    def __repr__(self) -> str:
        return f"File({self.name!r}, {self.size} bytes)"

    def describe(self) -> dict[str, Any]:
        if self._data is not None and (file_access := FILE_ACCESS.get()):
            file_access.made[self.id] = self._data
        return {"file": self.id, "name": self.name, "media_type": self.media_type, "size": self.size}

    @classmethod
    def _described(cls, given: Any, validate: Callable[[Any], dict[str, Any]]) -> "File":
        if isinstance(given, File):
            return given
        fields = validate(given)
        file = cls(fields["name"], b"", fields["media_type"])
        file.id, file.size, file._data = fields["file"], fields["size"], None
        return file

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        text = core_schema.typed_dict_field(core_schema.str_schema())
        size = core_schema.typed_dict_field(core_schema.int_schema())
        fields = core_schema.typed_dict_schema({"file": text, "name": text, "media_type": text, "size": size})
        return core_schema.no_info_wrap_validator_function(
            cls._described,
            fields,
            serialization=core_schema.plain_serializer_function_ser_schema(
                cls.describe, return_schema=fields
            ),
        )
