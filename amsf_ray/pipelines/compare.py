"""The results of every method of a comparison, with the networks fitted concurrently."""

from collections.abc import Mapping, Sequence
from functools import partial

from amsf_ray.config.methods import FULL_METHOD, ComparedMethod
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedStudy
from amsf_ray.evaluation.comparison import Comparison, MethodDescription, MethodResult
from amsf_ray.pipelines.context import ExecutionContext
from amsf_ray.pipelines.fit import MIN_FOLD_COUNT
from amsf_ray.pipelines.networks import remove_pretrained_weights, store_pretrained_weights
from amsf_ray.pipelines.tabular_baselines import score_tabular_baseline
from amsf_ray.pipelines.variants import ReadoutResult, VariantJob, get_variant_stage, run_variant
from amsf_ray.study.patient import Patient
from amsf_ray.study.provenance import collect_provenance, get_shareable_config
from amsf_ray.training.job import TrainingStatus

EMBEDDED_METHODS = ("resnet", "no-mmd", "no-ensemble", FULL_METHOD)  # the paper's Figure 5


def compare_methods(
    dataset: PreparedStudy,
    methods: Mapping[str, ComparedMethod],
    seeds: Sequence[int],
    context: ExecutionContext,
    *,
    worker_count: int | None,
    run_stage_directory: StoragePath,
) -> Comparison:
    """Return the comparison of `methods`, each fitted on `dataset` at each of `seeds`.

    Each network gets `worker_count` workers. The stages of the full method's first seed are kept
    in `run_stage_directory`, so that its run can be written without training again.
    """
    study = dataset.study
    results, skipped = _run_methods(
        dataset, methods, seeds, context, worker_count, run_stage_directory
    )
    screening = {result.method: result.screened for result in results}
    descriptions = {
        name: MethodDescription(
            " ".join([f"{method.description}.", *screening.get(name, [])]),
            method.tuning_description,
        )
        for name, method in methods.items()
    }
    return Comparison(
        name=study.name,
        positive=study.target.positive,
        negative=study.target.negative,
        patients=[patient.convert_to(Patient) for patient in dataset.patients],
        recipe=get_shareable_config(study),
        sources=sorted(study.sources),
        methods=descriptions,
        outcomes=results,
        skipped=skipped,
        flow=dataset.flow,
        provenance=collect_provenance(dataset.fingerprints),
        excluded=dataset.excluded,
    )


def _run_methods(
    dataset: PreparedStudy,
    methods: Mapping[str, ComparedMethod],
    seeds: Sequence[int],
    context: ExecutionContext,
    worker_count: int | None,
    run_stage_directory: StoragePath,
) -> tuple[list[MethodResult], dict[str, str]]:
    """Return the result of each method at each seed, and why any method has none."""
    from amsf_ray.baselines.tabular import NotApplicableError  # imports scikit-learn

    skipped = {
        name: "The study has no sources."
        for name, method in methods.items()
        if method.needs_sources and not dataset.study.sources
    }
    keys = {n: m.network_key for n, m in methods.items() if m.network_key and n not in skipped}
    jobs = {
        (key, seed): VariantJob(
            key,
            seed,
            get_variant_stage(dataset, key, seed, context.stage_directory),
            run_stage_directory if (key, seed) == (keys.get(FULL_METHOD), seeds[0]) else None,
        )
        for seed in seeds
        for key in keys.values()
    }
    _run_jobs(dataset, list(jobs.values()), context, worker_count)

    results: list[MethodResult] = []
    for name, method in methods.items():
        if name in keys:
            readouts = [jobs[keys[name], seed].load_readouts()[method.readout] for seed in seeds]
            if failures := [readout["failure"] for readout in readouts if "failure" in readout]:
                count = f"{len(failures)} of {len(seeds)}"
                skipped[name] = f"It failed for {count} seed(s): {failures[0]}"
            else:
                results += map(partial(_to_method_result, name), seeds, readouts)
        elif name not in skipped:
            try:
                seed_scores = score_tabular_baseline(name, dataset, seeds, context)
            except NotApplicableError as error:
                skipped[name] = str(error)
                continue
            results += [
                MethodResult(name, seed, scores.probabilities.tolist(), scores.threshold)
                for seed, scores in zip(seeds, seed_scores, strict=True)
            ]
    return results, skipped


def _to_method_result(name: str, seed: int, readout: ReadoutResult) -> MethodResult:
    points = readout["embedding"].items() if name in EMBEDDED_METHODS else ()
    embedding = {patient_id: (x, y) for patient_id, (x, y) in points}
    return MethodResult(
        name, seed, readout["probabilities"], readout["threshold"], embedding, readout["screened"]
    )


def _run_jobs(
    dataset: PreparedStudy,
    jobs: list[VariantJob],
    context: ExecutionContext,
    worker_count: int | None,
) -> None:
    pending = [job for job in jobs if not job.stage.is_complete]
    context.progress.note(_describe_work(dataset, len(jobs), len(jobs) - len(pending)))
    if not pending:
        return
    pending.sort(key=lambda job: -len(job.key.sources))  # the longest first
    step_count = dataset.study.training.steps
    steps_by_job = dict.fromkeys((job.stage.fingerprint for job in pending), 0)
    finished_jobs: set[str] = set()

    def report_status(fingerprint: str, status: TrainingStatus) -> None:
        step = step_count * status.step // status.step_count  # it includes calibration networks
        steps_by_job[fingerprint] = max(steps_by_job[fingerprint], step)
        detail = f"{len(finished_jobs)} of {len(pending)} networks"
        total = step_count * len(pending)
        context.progress.advance("Training", sum(steps_by_job.values()), total, detail)

    executor = context.executor
    pretrained = store_pretrained_weights(dataset.study.network, context.stage_directory)
    resources, max_concurrent = executor.allocate_concurrent_workers(len(pending), worker_count)
    with executor.relay_calls(report_status) as remote_report_status:
        function = partial(run_variant, dataset, pretrained, remote_report_status)
        for fingerprint in executor.map_fits(function, pending, resources, max_concurrent):
            finished_jobs.add(fingerprint)
            remote_report_status(fingerprint, TrainingStatus(step_count, step_count))
    remove_pretrained_weights(context.stage_directory)


def _describe_work(dataset: PreparedStudy, network_count: int, cached_count: int) -> str:
    cached = f"; {cached_count} are done already" if cached_count else ""
    if (fold_count := dataset.study.calibration.folds) >= MIN_FOLD_COUNT:
        folds = f"Each also has {fold_count} short ones, for its calibration."
    else:
        folds = f"Each with a softmax has {MIN_FOLD_COUNT} short ones, for its threshold."
    return f"This comparison trains {network_count} network(s){cached}. {folds}"
