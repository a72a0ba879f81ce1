"""A command's `--out` directory: locked while in use, and bound to one study."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from amsf_ray.config.study import StudyConfig
from amsf_ray.core.errors import InputError
from amsf_ray.core.locking import lock_directory
from amsf_ray.core.output_files import OUTPUT_FILES
from amsf_ray.core.ownership import FILE_CONFLICT_REMEDY, FileRecord
from amsf_ray.core.stages import ALGORITHM_VERSIONS
from amsf_ray.core.storage import StoragePath
from amsf_ray.study.migration import FORMAT_VERSION, complete_stored_settings, restore_defaults

STATE_FILE = "run.json"
LOG_FILE = "ray.log"
MAX_LISTED_CHANGES = 8
OTHER_DIRECTORY_REMEDY = "Pass another --out, or delete this one."
# Commands delete these directories after training, with the initial weights that they stored there.
PRETRAINED_DIRECTORIES = ("stages/pretrained", "campaign/stages/pretrained")
PRETRAINED_FILE = re.compile(r"[0-9a-f]{32}\.safetensors")


class OutputDirectory:
    """The output `directory` of `command`, which is complete once it has `required_files`.

    `state` persists between attempts, and `identity` holds the values that they must share.
    Results are written through `directory`, which protects the user's files. `root` is the same
    directory without that protection, for stages, which several processes write at once.
    """

    def __init__(
        self, directory: StoragePath, command: str, required_files: Collection[str]
    ) -> None:
        self.root, self.command, self.required_files = (
            StoragePath.parse(directory),
            command,
            required_files,
        )
        self.format_version = FORMAT_VERSION
        self.identity: dict[str, Any] = {}
        self.state: dict[str, Any] = {}
        if (directory / STATE_FILE).exists():
            self._load_state()
        elif existing_names := [name for name in required_files if (directory / name).exists()]:
            names = ", ".join(existing_names)
            cause = f"This directory already contains {names}, which amsf would overwrite"
            raise InputError.from_cause(cause, "Pass another --out.", directory)
        self.file_record = open_file_record(self.root)
        self.directory = self.file_record.directory
        if self.file_record.is_legacy:
            self.state["legacy_files"] = True

    @property
    def log_file(self) -> StoragePath:
        return self.root / LOG_FILE  # only ever appended to

    @property
    def has_required_files(self) -> bool:
        return all((self.root / name).exists() for name in self.required_files)

    @property
    def is_finished(self) -> bool:
        return self.has_required_files and self.state.get("finished", False)

    @property
    def has_current_algorithms(self) -> bool:
        """Whether the last `record_algorithms` here ran with the current `ALGORITHM_VERSIONS`."""
        return self.state.get("algorithms") == ALGORITHM_VERSIONS

    def record_algorithms(self) -> None:
        """Store the current `ALGORITHM_VERSIONS` in `state`."""
        self.save_state(algorithms=dict(ALGORITHM_VERSIONS))

    def require_replaceable(self, extra_names: Collection[str] = ()) -> None:
        """Raise `InputError` if the command would replace or delete a file that it may not.

        `extra_names` are relative paths that it writes besides its `OUTPUT_FILES`. A finished
        command writes nothing, so its files may have been edited.
        """
        if self.is_finished:
            return
        self.file_record.require_replaceable([*OUTPUT_FILES[self.command], *extra_names])
        for directory in PRETRAINED_DIRECTORIES:
            for file in (self.root / directory).list_children():
                if not PRETRAINED_FILE.fullmatch(file.name):
                    cause = f"amsf did not write this file, and deletes {directory} after training"
                    raise InputError.from_cause(cause, FILE_CONFLICT_REMEDY, file)

    def check_identity(self, section: str, values: Mapping[str, Any]) -> None:
        """Raise `InputError` if `values` differ from the stored identity's `section`."""
        current, stored = json.loads(json.dumps(values)), self.identity.get(section)
        if stored is None:
            return
        if section == "settings":
            stored = complete_stored_settings(stored, current, self.format_version)
        if stored == current:
            return
        keys = [key for key in {**stored, **current} if stored.get(key) != current.get(key)]
        if section == "data":
            changes = [f"the data of {key} has changed" for key in keys]
        else:
            changes = [f"{key} was {stored.get(key)} and is now {current.get(key)}" for key in keys]
        remainder = (
            f"; and {len(changes) - MAX_LISTED_CHANGES} more"
            if len(changes) > MAX_LISTED_CHANGES
            else ""
        )
        listed = "; ".join(changes[:MAX_LISTED_CHANGES])
        cause = f"This directory belongs to another study: {listed}{remainder}"
        raise InputError.from_cause(cause, OTHER_DIRECTORY_REMEDY, self.root)

    def bind_identity(self, **sections: Mapping[str, Any]) -> None:
        """Check `sections` against the stored identity, or store them if there is none."""
        for section, values in sections.items():
            self.check_identity(section, values)
        if not self.identity:
            self.identity = json.loads(json.dumps(sections))
            self.format_version = FORMAT_VERSION
            self.save_state()

    def release_identity(self) -> None:
        """Clear the identity, so that a corrected study can reuse the stages that still apply."""
        self.identity = {}
        self.save_state()

    def save_state(self, **changes: Any) -> None:
        """Merge `changes` into `state`, and write `STATE_FILE`."""
        self.state |= changes
        state = {"command": self.command, "identity": self.identity, "notes": self.state}
        (self.root / STATE_FILE).write_json({"format_version": self.format_version, **state})

    def _load_state(self) -> None:
        try:
            state = (self.root / STATE_FILE).read_json()
            self.format_version, command = state["format_version"], state["command"]
            is_newer = self.format_version > FORMAT_VERSION
            self.identity, self.state = state["identity"], state["notes"]
        except (ValueError, KeyError, TypeError):
            cause = f"{STATE_FILE} here is damaged, or is not amsf's"
            raise InputError.from_cause(cause, "Pass another --out.", self.root) from None
        if is_newer:
            raise InputError.from_cause(
                f"This directory has format {self.format_version}, and this amsf reads up to "
                f"{FORMAT_VERSION}",
                "Upgrade amsf.",
                self.root,
            )
        if command != self.command:
            raise InputError.from_cause(
                f"`amsf {command}` wrote this directory", OTHER_DIRECTORY_REMEDY, self.root
            )


def open_file_record(directory: StoragePath) -> FileRecord:
    """Return the record of the files that amsf wrote into the output `directory`."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # absent or damaged
        state = (directory / STATE_FILE).read_json()
        is_legacy = state["format_version"] == 1 or "legacy_files" in state["notes"]
        return FileRecord(directory, is_legacy=is_legacy)
    return FileRecord(directory)


def restore_stored_defaults(study: StudyConfig, directory: StoragePath) -> StudyConfig:
    """Return `study` with the defaults that applied when the run in `directory` was started."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # absent or damaged
        state = (directory / STATE_FILE).read_json()
        if state["identity"]:
            return restore_defaults(study, state["format_version"])
    return study


@contextmanager
def open_output_directory(
    directory: StoragePath,
    command: str,
    required_files: Collection[str],
    *,
    check_files: bool = True,
) -> Iterator[OutputDirectory]:
    """Lock `directory` for `command`, which writes `required_files` there.

    Without `check_files`, the caller calls `require_replaceable` before it starts work.
    """
    with lock_directory(directory):
        output = OutputDirectory(directory, command, required_files)
        if check_files:
            output.require_replaceable()
        yield output
