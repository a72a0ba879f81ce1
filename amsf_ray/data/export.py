"""Export of a prepared study: one directory that needs neither the originals nor the cache."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from amsf_ray.config.study import DomainConfig
from amsf_ray.config.training import NAMED_WEIGHTS
from amsf_ray.core.errors import InputError
from amsf_ray.core.locking import lock_directory
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath, compute_fingerprint, make_access_error
from amsf_ray.data.cache import create_private_directory, require_disk_space
from amsf_ray.data.index import InMemoryIndex
from amsf_ray.data.prepared_domain import (
    DESCRIPTION_FILE,
    PREPARED_FORMAT,
    ParquetIndex,
    copy_file,
    get_fixed_settings,
    write_description,
    write_index,
)
from amsf_ray.data.sample_cache import get_file_sizes
from amsf_ray.data.validation import StudyValidation, ValidatedDomain
from amsf_ray.study.loader import dump_study

STUDY_FILE = "study.yaml"
DATA_DIRECTORY = "amsf-data"
# Lists the digests of the study files and the entries of DATA_DIRECTORY that `prepare` wrote; no
# other file is replaced. Prepared studies of 0.1.0 have only this record, so `FileRecord` could
# not tell their edited study file from an unchanged one, or find their outdated domains.
EXPORT_RECORD_FILE = "written.json"
DOMAIN_FILE_PATTERN = re.compile(r"(samples-\d{5}|subjects|marks)\.parquet|domain\.json")
STUDY_HEADER = (
    "# Written by `amsf prepare`. To change a setting, pass --set, or edit a copy beside it.\n"
)


def require_replaceable_study(output_directory: StoragePath) -> None:
    """Raise `InputError` if `output_directory` has a study file that a user wrote or edited."""
    file = output_directory / STUDY_FILE
    try:
        if (
            not file.exists()
            or _compute_sha256(file.read_bytes())
            in _read_export_record(output_directory)["studies"]
        ):
            return
    except OSError as error:
        raise make_access_error(file, error) from None
    raise InputError.from_cause(
        "`amsf prepare` did not write this file, or it was edited since, so it is not replaced",
        "Pass another --out, or rename the file.",
        file,
    )


def export_study(
    validation: StudyValidation,
    shard_directories: Sequence[StoragePath],
    output_directory: StoragePath,
    progress: Progress,
) -> StoragePath:
    """Write the study of `validation` into `output_directory`, and return its study file.

    `shard_directories` has one directory for each domain. New data is written first, then the study
    file, and outdated data is deleted last, so an interrupted update leaves a usable study.
    """
    study = validation.tables.study
    names = [_get_directory_name(domain) for domain in validation.domains]
    target, *sources = (
        _make_prepared_config(domain.table.config, f"{DATA_DIRECTORY}/{name}")
        for domain, name in zip(validation.domains, names, strict=True)
    )
    network, weights = study.network, None
    if study.network.weights not in NAMED_WEIGHTS:
        weights = _read_weights(StoragePath.parse(study.network.weights))
        names.append(f"weights-{_compute_sha256(weights)[:16]}{Path(study.network.weights).suffix}")
        network = network.model_copy(update={"weights": f"{DATA_DIRECTORY}/{names[-1]}"})
    sources_by_name = dict(zip(sorted(study.sources), sources, strict=True))
    prepared_study = study.model_copy(
        update={"target": target, "sources": sources_by_name, "network": network}
    )
    text = STUDY_HEADER + dump_study(prepared_study, resolved=False)

    create_private_directory(output_directory / DATA_DIRECTORY)
    with lock_directory(output_directory / DATA_DIRECTORY, name="lock", blocking=True):
        require_replaceable_study(output_directory)
        record, digest = _read_export_record(output_directory), _compute_sha256(text.encode())
        write_record = (output_directory / DATA_DIRECTORY / EXPORT_RECORD_FILE).write_json
        write_record({"studies": [*record["studies"], digest], "parts": [*record["parts"], *names]})
        for domain, directory, name in zip(
            validation.domains, shard_directories, names, strict=False
        ):
            _export_domain(domain, directory, output_directory / DATA_DIRECTORY / name, progress)
        if weights is not None:
            (output_directory / DATA_DIRECTORY / names[-1]).write_bytes(weights)
        (output_directory / STUDY_FILE).write_text(text)
        if output_directory.is_local:
            Path((output_directory / STUDY_FILE).path).chmod(0o600)
        for entry in (output_directory / DATA_DIRECTORY).list_children():
            if entry.name in record["parts"] and entry.name not in names:
                _remove_entry(entry)
        write_record({"studies": [digest], "parts": names})
    return output_directory / STUDY_FILE


def _remove_entry(entry: StoragePath) -> None:
    """Delete outdated weights or an outdated domain, except files that were added or modified."""
    if entry.name.startswith("weights-"):
        if entry.name.startswith(f"weights-{_compute_sha256(entry.read_bytes())[:16]}"):
            entry.remove()
        return
    sizes, recorded_sizes = get_file_sizes(entry), {}
    with suppress(OSError, ValueError, KeyError, TypeError):  # a killed export has no description
        recorded_sizes = dict((entry / DESCRIPTION_FILE).read_json()["files"])
    for name, size in sizes.items():
        if DOMAIN_FILE_PATTERN.fullmatch(name) and recorded_sizes.get(name, size) == size:
            (entry / name).remove()
    if not entry.list_children():
        entry.remove()


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_export_record(output_directory: StoragePath) -> dict[str, list[str]]:
    try:
        return (output_directory / DATA_DIRECTORY / EXPORT_RECORD_FILE).read_json()
    except (OSError, ValueError):
        return {"studies": [], "parts": []}


def _read_weights(file: StoragePath) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        remedy = "Correct `network.weights`; `amsf weights` writes such a file."
        raise InputError.from_cause(
            "The file in `network.weights` cannot be read", remedy, file
        ) from error


def _get_directory_name(domain: ValidatedDomain) -> str:
    """Derive the name from the contents, since a source's name may not be a safe path."""
    table = domain.table
    inputs = [PREPARED_FORMAT, domain.index.contents.fingerprint, get_fixed_settings(table.config)]
    role = "target" if table.is_target else "source"
    return f"{role}-{compute_fingerprint([inputs, asdict(table.summary)])[:16]}"


def _make_prepared_config(domain: DomainConfig, prepared_path: str) -> DomainConfig:
    raw_keys = {"manifest", "folder", "root", "sheet", "cohorts"} & set(type(domain).model_fields)
    return domain.model_copy(update=dict.fromkeys(raw_keys) | {"prepared": prepared_path})


def _export_domain(
    domain: ValidatedDomain,
    shard_directory: StoragePath,
    directory: StoragePath,
    progress: Progress,
) -> None:
    try:
        ParquetIndex(directory)
        return
    except InputError:
        pass  # absent, incomplete or damaged: the missing files are written below
    existing_sizes = get_file_sizes(directory)
    missing_sizes = {
        name: size
        for name, size in sorted(get_file_sizes(shard_directory).items())
        if name.endswith(".parquet") and existing_sizes.get(name) != size
    }
    require_disk_space(directory.parent, sum(missing_sizes.values()))
    advance = partial(progress.advance, f"Copying {domain.table.name}")
    for copied_count, name in enumerate(missing_sizes, 1):
        copy_file(shard_directory / name, directory / name)
        advance(copied_count, len(missing_sizes))
    if isinstance(domain.index, InMemoryIndex):
        write_index(directory, domain.index)
    write_description(directory, domain.table.config, domain.index.contents, domain.table.summary)
