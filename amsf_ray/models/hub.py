"""Files from the Hugging Face Hub."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from amsf_ray.core.errors import InputError


def fetch_hub_file(repository: str, filename: str, backbone: str) -> bytes:
    """Return `filename` of `repository`, or of `repository@revision`, for the named `backbone`.

    The hub is contacted only if the file is not cached.
    """
    repository_id, _, revision = repository.partition("@")
    cached_path = try_to_load_from_cache(repository_id, filename, revision=revision or None)
    if isinstance(cached_path, str):
        return Path(cached_path).read_bytes()
    try:
        path = hf_hub_download(repository_id, filename, revision=revision or None)
    except Exception as error:  # huggingface_hub also propagates its HTTP library's errors
        raise InputError.from_cause(
            f"{filename} of {repository} is not on this machine, and could not be fetched "
            f"({type(error).__name__})",
            f"Run `amsf weights --backbone {backbone} --out FILE` on a machine with internet "
            "access, and set network.weights to that file. A gated model needs `hf auth login`.",
        ) from error
    return Path(path).read_bytes()
