"""The `submit` and `job` commands, which run and manage Ray jobs."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import amsf_ray
from amsf_ray.cli.console import RichProgress, console

if TYPE_CHECKING:
    from amsf_ray.distributed.jobs.client import Job

app = typer.Typer()
job_app = typer.Typer(help="Show, follow or stop a submitted job.", no_args_is_help=True)
app.add_typer(job_app, name="job")

DashboardUrlOption = Annotated[
    str,
    typer.Option(
        "--address",
        metavar="URL",
        envvar="RAY_API_SERVER_ADDRESS",
        help="The head's dashboard, such as http://127.0.0.1:8265.",
    ),
]
JobIdArgument = Annotated[str, typer.Argument(metavar="JOB", help="The id from `amsf submit`.")]


@app.command(context_settings={"allow_interspersed_args": False})
def submit(
    context: typer.Context,
    command_line: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND ...", help="train, tune, compare or prepare, in full."),
    ],
    address: DashboardUrlOption,
    gpus: Annotated[
        int | None, typer.Option(min=0, help="GPUs to use; by default all that are available.")
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=VALUE]", help="An environment variable for the job. Repeatable."
        ),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Do not wait for the job.")] = False,
) -> None:
    """Run a long command on a cluster. Sends the code and the study file, never data."""
    from amsf_ray.distributed.jobs.package import require_submittable

    name, *arguments = command_line
    require_submittable(name)
    # The command's parser validates `arguments`, so a typo fails here and not on the cluster.
    root: Any = context.find_root()
    options = root.command.get_command(root, name).make_context(name, arguments, root).params
    if options.pop("address"):
        raise amsf_ray.InputError.from_cause(
            f"The submitted `{name}` command cannot take --address",
            "Pass --address only to `amsf submit`.",
        )
    amsf_ray.submit(
        name,
        **options | {"overrides": options["overrides"] or ()},
        address=address,
        gpus=gpus,
        env=env or (),
        detach=detach,
        progress=RichProgress(),
    )


@job_app.command()
def show(
    address: DashboardUrlOption,
    job: Annotated[str | None, typer.Argument(help="A job id; by default all jobs.")] = None,
) -> None:
    """Show the state of jobs."""
    client = amsf_ray.jobs(address)
    jobs = client.all() if job is None else [client.show(job)]
    console.print("\n".join(map(_format_job, jobs)) or "No job was submitted to this cluster.")


@job_app.command()
def follow(job: JobIdArgument, address: DashboardUrlOption) -> None:
    """Show a job's output until it ends, and exit with its status."""
    amsf_ray.jobs(address).follow(job, RichProgress())


@job_app.command()
def stop(job: JobIdArgument, address: DashboardUrlOption) -> None:
    """Stop a job. Submitting the same command resumes it."""
    console.print(_format_job(amsf_ray.jobs(address).stop(job)))


def _format_job(job: "Job") -> str:
    status = f"{job.status} ({job.exit_status})" if job.status == "failed" else job.status
    start_time = f"{job.started.astimezone():%Y-%m-%d %H:%M}" if job.started else ""
    return f"{job.id:<22} {status:<11} {start_time}  {job.command}"
