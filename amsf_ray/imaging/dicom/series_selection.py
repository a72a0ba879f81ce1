"""Selection of a stack by the `series` column or by a mask's UIDs, never by geometry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from amsf_ray.core.errors import InputError
from amsf_ray.imaging.dicom.series_grouping import Stack
from amsf_ray.imaging.dicom.tags import compute_tag_digest, get_text, translate_parse_errors

_MAX_LISTED_STACKS = 30


@dataclass(frozen=True)
class SeriesReference:
    """The identifiers by which a SEG or an RTSTRUCT references its series. Any may be empty."""

    file: Path
    patient_digest: str
    frames_of_reference: frozenset[str]
    series_uids: frozenset[str]
    image_uids: frozenset[str]

    def references_images(self, stack: Stack) -> bool:
        """Return whether the mask references any image of `stack`."""
        slices = (*stack.slices, *stack.alternates.values())
        return any(slice_header["SOPInstanceUID"] in self.image_uids for slice_header in slices)

    def find_mismatch(self, stack: Stack) -> str | None:
        """Return why the mask does not belong to `stack`, or None if it may."""
        first_slice = stack.slices[0]
        with translate_parse_errors(first_slice.file):
            patient_digest = compute_tag_digest(get_text(first_slice.header, "PatientID"))
        if patient_digest and self.patient_digest and patient_digest != self.patient_digest:
            return "another patient (their PatientID tags differ)"
        # An archive that compresses a series may give its images new UIDs, and keep the series'.
        if self.series_uids and stack.uid not in self.series_uids:
            return "another series"
        if self.image_uids and not self.series_uids and not self.references_images(stack):
            return "another series"
        # Some writers give every structure set a new frame, so image references take precedence.
        if self.has_other_frame(stack) and not self.references_images(stack):
            return "another series (their frames of reference differ)"
        return None

    def has_other_frame(self, stack: Stack) -> bool:
        """Return whether the mask and `stack` both have a frame of reference, and these differ."""
        frame_uid = stack.slices[0]["FrameOfReferenceUID"]
        return bool(
            frame_uid and self.frames_of_reference and frame_uid not in self.frames_of_reference
        )

    def filter_stacks(self, stacks: Sequence[Stack]) -> list[Stack]:
        """Return the compatible `stacks`; if the mask references images of some, only those."""
        compatible = [stack for stack in stacks if self.find_mismatch(stack) is None]
        referenced = [stack for stack in compatible if self.references_images(stack)]
        return referenced or compatible


def select_stack(
    stacks: Sequence[Stack], path: Path, series: str | None, reference: SeriesReference | None
) -> Stack:
    """Return the one CT stack of `stacks` that matches `series` and `reference`, where given.

    Raises `InputError` for `path` if none or several match.
    """
    candidates = list(stacks)
    if series is not None:
        candidates = find_matching_stacks(stacks, series)
        if not candidates:
            raise InputError.from_cause(
                f'No series matches "{series}". It holds: {format_stack_list(stacks)}',
                "Put one's number, or part of its description, in the `series` column.",
                path,
            )
    if reference is not None:
        referenced = [stack for stack in reference.filter_stacks(stacks) if stack in candidates]
        if not referenced:
            raise _make_reference_mismatch_error(reference, candidates, stacks)
        candidates = referenced
    ct_stacks = [stack for stack in candidates if stack.rejection_reason is None]
    if not ct_stacks:
        reasons = "; ".join(
            f"series {stack} is {stack.rejection_reason}"
            for stack in candidates[:_MAX_LISTED_STACKS]
        )
        raise InputError.from_cause(f"It is not a CT volume: {reasons}", "Name a CT series.", path)
    if len(ct_stacks) > 1:
        kind = (
            "phases under one series" if len({stack.uid for stack in ct_stacks}) == 1 else "series"
        )
        raise InputError.from_cause(
            f"It holds {len(ct_stacks)} CT {kind} that could be selected: "
            f"{format_stack_list(ct_stacks)}",
            "Put one's number, its UID or part of its description in the `series` column.",
            path,
        )
    return ct_stacks[0]


def find_matching_stacks(stacks: Sequence[Stack], series: str) -> list[Stack]:
    """Return the `stacks` that match `series`.

    The first rule with a match applies: UID, number, whole description, substring of the
    description.
    """
    query = " ".join(series.split()).casefold()
    # "3" is a series' number, never the 3 of "3.0 mm".
    is_numeric = query.replace("#", "").isdecimal()
    rules: list[Callable[[Stack], bool]] = [
        lambda stack: query in (stack.uid, stack.uid + stack.suffix),
        lambda stack: query in (stack.number, stack.number + stack.suffix),
        # A model or a manifest may name one of the acquisitions that were joined.
        lambda stack: bool(stack.alternates) and query.split("#")[0] in (stack.uid, stack.number),
        lambda stack: query == stack.description.casefold(),
        lambda stack: not is_numeric and query in stack.description.casefold(),
    ]
    return next(filter(None, (list(filter(rule, stacks)) for rule in rules)), [])


def format_stack_list(stacks: Sequence[Stack]) -> str:
    """Return `stacks` as a list of bounded length, for an error message."""
    suffix = (
        f"; and {len(stacks) - _MAX_LISTED_STACKS} more" if len(stacks) > _MAX_LISTED_STACKS else ""
    )
    return "; ".join(map(str, stacks[:_MAX_LISTED_STACKS])) + suffix


def _make_reference_mismatch_error(
    reference: SeriesReference, candidates: list[Stack], stacks: Sequence[Stack]
) -> InputError:
    cause = reference.find_mismatch(candidates[0]) or "another series or phase"
    referenced = reference.filter_stacks(stacks)
    referenced_text = f". It was drawn on {format_stack_list(referenced)}" if referenced else ""
    return InputError.from_cause(
        f"The mask refers to {cause}, not to {format_stack_list(candidates)}{referenced_text}",
        "Give the series that it was drawn on. If they were anonymised separately, export them "
        "together; to use it on another series on purpose, save it as NIfTI.",
        reference.file,
    )
