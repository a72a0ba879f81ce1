"""Size and concurrency limits of the service."""

import os
from typing import Self

from pydantic import PositiveInt, ValidationError

from amsf_ray.config.base import BaseConfig
from amsf_ray.core.errors import InputError

LIMITS_VARIABLE = "AMSF_LIMITS"
MIB = 2**20


class Limits(BaseConfig):
    """Limits on one request, and on all concurrent requests.

    For scale, a series of 1,000 slices of 512 × 512 is 1,000 files, 500 MiB and 262 million pixels.
    """

    upload_mib: PositiveInt = 2048
    """Maximum size of a request body, in MiB."""
    unpacked_mib: PositiveInt = 4096
    """Maximum uncompressed size of a request's zip archives, in MiB."""
    files: PositiveInt = 10_000
    """Maximum number of files in a request, including archive members."""
    pixels: PositiveInt = 2**31
    """Maximum total pixel count of a request's pictures. The CT reader limits volumes."""
    slices: PositiveInt = 4096
    """Maximum number of pictures, crops or tiles that a request passes to the network."""
    queue: PositiveInt = 64
    """Maximum number of concurrent requests, queued or in progress."""
    queue_mib: PositiveInt = 4096
    """Maximum total body size of concurrent requests, in MiB."""
    silence_seconds: PositiveInt = 60
    """Read timeout of an upload, in seconds."""

    @classmethod
    def from_environment(cls) -> Self:
        """Return the limits in `AMSF_LIMITS`. Raises `InputError` if its value is invalid."""
        try:
            return cls.model_validate_json(os.environ.get(LIMITS_VARIABLE) or "{}")
        except ValidationError:
            raise InputError.from_cause(
                f"{LIMITS_VARIABLE} is not a JSON object of limits",
                f'Write it like {{"queue": 16}}. The limits are {", ".join(cls.model_fields)}.',
            ) from None
