"""Conversion of reader errors, which refer to a manifest, into HTTP error details."""

import re
from pathlib import Path

from amsf_ray.config.study import InputConfig
from amsf_ray.core.errors import Problem
from amsf_ray.serving.schemas import ErrorDetail
from amsf_ray.serving.uploads import FILE_FIELDS, TEXT_FIELDS, Upload

# Readers quote a setting as `section.key` or `section.key: value`, and a column by its name.
_SETTING_PATTERN = re.compile(rf"`((?:{'|'.join(InputConfig.model_fields)})\.\w+)[`:]")
_COLUMN_PATTERN = re.compile(rf"(`(?:{'|'.join(FILE_FIELDS + TEXT_FIELDS)})`) column")


def create_error_detail(problem: Problem, upload: Upload) -> ErrorDetail:
    """Return `problem` in terms of the request's fields, with no file name or path of `upload`."""
    return ErrorDetail(
        file=problem.file and upload.labels.get(Path(problem.file), "image"),
        cause=redact_paths(problem.cause, upload),
        remedy=redact_paths(translate_remedy(problem), upload),
    )


def translate_remedy(problem: Problem) -> str:
    """Return the remedy of `problem` with form fields in place of manifest columns.

    If the problem quotes model settings, a sentence is added to say that they are fixed.
    """
    remedy = _COLUMN_PATTERN.sub(r"\1 field", problem.remedy)
    settings = dict.fromkeys(_SETTING_PATTERN.findall(f"{problem.cause} {problem.remedy}"))
    if not settings:
        return remedy
    names = " or ".join(f"`{name}`" for name in settings)
    return f"{remedy} A request cannot change {names}: the model's settings are fixed."


def redact_paths(text: str, upload: Upload) -> str:
    """Return `text` with each file name and path of `upload` replaced by the file's label."""
    for file in sorted(upload.labels, key=lambda file: -len(file.name)):
        if file.name in text:
            # A name with no extension may also be an ordinary word.
            name_pattern = f"|(?<![\\w.]){re.escape(file.name)}(?!\\w)" if file.suffix else ""
            text = re.sub(re.escape(str(file)) + name_pattern, upload.labels[file], text)
    return re.sub(re.escape(str(upload.directory)) + r"\S*", "the upload", text)
