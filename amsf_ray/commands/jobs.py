"""`amsf job`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amsf_ray.distributed.jobs.client import JobClient


def jobs(address: str) -> "JobClient":
    """Connect to the Ray Jobs API of a cluster.

    Args:
        address: The URL of the head's dashboard, such as `http://127.0.0.1:8265`.

    Returns:
        A client with the methods `all()`, `show(job.id)`, `follow(job.id)` and `stop(job.id)`.
    """
    from amsf_ray.distributed.jobs.client import JobClient  # imports Ray

    return JobClient(address)
