"""A client of the Ray Jobs API."""

import secrets
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails

from amsf_ray.core.errors import InputError, RunError
from amsf_ray.core.progress import SILENT, Progress
from amsf_ray.distributed import ray_compat
from amsf_ray.distributed.local_cluster import override_environment

JOB_ID_PREFIX = "amsf-"
LOG_POLL_INTERVAL_SECONDS = 1.5
STOP_POLL_INTERVAL_SECONDS = 0.5
RECONNECT_TIMEOUT_SECONDS = 120  # while a job is followed
REQUEST_TIMEOUT_SECONDS = (10, 120)  # to connect, and to read
INPUT_ERROR_EXIT_STATUS = 2
MAX_ERROR_LOG_LINES = 20
ADDRESS_REMEDY = "Pass the URL of the head's dashboard, such as http://127.0.0.1:8265."
TOKEN_REMEDY = (
    "Run `ray get-auth-token` on the head, and save its output on this machine as "
    "~/.ray/auth_token. If the cluster runs with RAY_AUTH_MODE=disabled, set that here too."
)


@dataclass(frozen=True)
class Job:
    """The state of a submitted job at the time of the request."""

    id: str
    status: str  # pending, running, succeeded, failed or stopped
    exit_status: int | None
    started: datetime | None
    command: str

    @classmethod
    def from_details(cls, details: JobDetails) -> "Job":
        """Return the job that Ray's `details` describe."""
        start_time_ms = details.start_time
        return cls(
            id=details.submission_id or "",
            status=details.status.value.lower(),
            exit_status=details.driver_exit_code,
            started=datetime.fromtimestamp(start_time_ms / 1000, UTC) if start_time_ms else None,
            command=details.entrypoint,
        )


class JobClient:
    """Starts, lists, follows and stops the jobs of the cluster whose dashboard is at `address`."""

    def __init__(self, address: str) -> None:
        self.address = address if "://" in address else f"http://{address}"
        if not self.address.startswith(("http://", "https://")):
            cause = f"{address} is not an http:// or https:// URL"
            raise InputError.from_cause(cause, ADDRESS_REMEDY)
        ray_compat.disable_upload_logging()
        try:
            # RAY_ADDRESS would otherwise override the argument, and select another cluster.
            with override_environment({"RAY_API_SERVER_ADDRESS": self.address}):
                self._client = ray_compat.create_submission_client(
                    self.address, REQUEST_TIMEOUT_SECONDS
                )
        except AuthenticationError:
            cause = f"This machine has no Ray token for {self.address}"
            raise InputError.from_cause(cause, TOKEN_REMEDY) from None
        except (OSError, RuntimeError, ValueError, KeyError):
            cause = f"No Ray Jobs API responds at {self.address}"
            raise InputError.from_cause(cause, ADDRESS_REMEDY) from None
        with self._translate_errors():
            self._client.get_version()

    def start(
        self, name: str, entrypoint: str, package_directory: Path, variables: Mapping[str, str]
    ) -> Job:
        """Submit the shell command `entrypoint`, and return a job whose id contains `name`.

        The job can import the packages in `package_directory`, and has the environment `variables`.
        """
        job_id = f"{JOB_ID_PREFIX}{name}-{secrets.token_hex(4)}"
        # Not `working_dir`, which each node unpacks again: if nodes share Ray's temporary
        # directory, that deletes the working directory of a running job.
        packages = sorted(map(str, package_directory.iterdir()))
        with self._translate_errors():
            self._client.submit_job(
                entrypoint=entrypoint,
                submission_id=job_id,
                runtime_env={"py_modules": packages, "env_vars": dict(variables)},
            )
        return self.show(job_id)

    def all(self) -> list[Job]:
        """Return the jobs that `amsf submit` started, oldest first."""
        with self._translate_errors():
            details = sorted(self._client.list_jobs(), key=lambda job: job.start_time or 0)
        return [job for job in map(Job.from_details, details) if job.id.startswith(JOB_ID_PREFIX)]

    def show(self, job: str) -> Job:
        """Return the current state of the job whose id is `job`."""
        return Job.from_details(self._fetch_details(job))

    def stop(self, job: str) -> Job:
        """Stop the job whose id is `job`, and return its final state."""
        with self._translate_errors(job):
            self._client.stop_job(quote(job, safe=""))
        while not (details := self._fetch_details(job)).status.is_terminal():
            time.sleep(STOP_POLL_INTERVAL_SECONDS)
        return Job.from_details(details)

    def follow(self, job: str, progress: Progress = SILENT) -> Job:
        """Pass the output of the job whose id is `job` to `progress`, and return its final state.

        Raises `InputError` if the job rejected its input, and `RunError` if it failed otherwise or
        was stopped.
        """
        try:
            details, lines = self._poll_logs(job, progress)
        except KeyboardInterrupt:
            progress.note(f"The job is still running. {self.format_follow_hint(job)}")
            raise
        final_state = Job.from_details(details)
        if final_state.status == "succeeded":
            return final_state
        error: Exception
        if final_state.exit_status == INPUT_ERROR_EXIT_STATUS:
            error = InputError.from_cause(
                f"Job {job} rejected its input", "Its output gives the cause."
            )
        elif final_state.status == "stopped":
            error = RunError(f"Job {job} was stopped. Submitting it again resumes it.")
        else:
            cause = ray_compat.get_job_failure_cause(details)
            error = RunError(f"Job {job} failed: {cause}. Submitting it again resumes it.")
        error.add_note("\n".join(lines[-MAX_ERROR_LOG_LINES:]))
        raise error

    def format_follow_hint(self, job_id: str) -> str:
        """Return a sentence with the commands that follow and stop `job_id`."""
        arguments = shlex.join([job_id, "--address", self.address])
        return f"Follow it with `amsf job follow {arguments}`; `amsf job stop` stops it."

    def _fetch_details(self, job_id: str) -> JobDetails:
        with self._translate_errors(job_id):
            return self._client.get_job_info(quote(job_id, safe=""))

    def _poll_logs(self, job_id: str, progress: Progress) -> tuple[JobDetails, list[str]]:
        # Not `tail_job_logs`: its WebSocket has no heartbeat or timeout, so it waits forever on a
        # tunnel that stops forwarding, which it cannot distinguish from a job with no new output.
        reported_line_count, last_response_time = 0, time.monotonic()
        while True:
            try:
                # Status before logs, so that the logs of a finished job are complete.
                details = self._fetch_details(job_id)
                with self._translate_errors(job_id):
                    text = self._client.get_job_logs(quote(job_id, safe=""))
            except RunError as error:
                if time.monotonic() - last_response_time > RECONNECT_TIMEOUT_SECONDS:
                    hint = self.format_follow_hint(job_id)
                    raise RunError(f"{error} The job may still be running. {hint}") from None
            else:
                last_response_time, is_finished = time.monotonic(), details.status.is_terminal()
                *lines, partial_line = text.split("\n")
                if is_finished and partial_line:
                    lines.append(partial_line)
                for line in lines[reported_line_count:]:
                    progress.note(line)
                reported_line_count = max(reported_line_count, len(lines))
                if is_finished:
                    return details, lines
            time.sleep(LOG_POLL_INTERVAL_SECONDS)

    @contextmanager
    def _translate_errors(self, job_id: str | None = None) -> Iterator[None]:
        try:
            yield
        except AuthenticationError:
            cause = f"{self.address} rejected this machine's Ray token"
            raise InputError.from_cause(cause, TOKEN_REMEDY) from None
        except OSError:
            raise RunError(f"The connection to {self.address} was lost.") from None
        except RuntimeError as error:
            if job_id is not None and ray_compat.is_not_found_error(error):
                cause = f"There is no job `{job_id}` at {self.address}"
                raise InputError.from_cause(cause, "`amsf job show` lists the jobs.") from None
            raise RunError(f"{self.address} returned an error: {error}") from None
