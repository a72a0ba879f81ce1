import re

from amsf_ray.core.storage import StoragePath
from amsf_ray.reporting.tuning import render_campaign_page
from amsf_ray.tuning.effects import estimate_effects
from amsf_ray.tuning.search import Search, load_trials
from amsf_ray.tuning.trial_store import TrialStore
from amsf_ray.tuning.trials import TrialOutcome, TrialReason, find_tied_trials, format_trials_csv
from tests.tuning.simulation import create_plan, simulate_search

SAMPLED = "alignment.weight: {uniform: [0.01, 2]}\nelm.hidden_size: {grid: [10, 20]}"
GRID = "alignment.weight: {grid: [1, 0.01, 1.1]}\nelm.beta: {grid: [0.02, 0.021, 30]}"
COHORT_METRICS = {"patient": {"n": 120, "auc": 0.8, "auc_ci": [0.7, 0.9]}}


def get_weight(values):
    return values["alignment.weight"]


def create_search(directory, plan, **options):
    return Search(plan, TrialStore(StoragePath.parse(directory)), **options)


def format_table(search):
    return format_trials_csv(load_trials(search.plan, search.store), list(search.plan.space))


def test_search_gives_the_same_trials_csv_for_any_completion_order_and_interruption(tmp_path):
    """A sampler or pruner that depends on completion order, as Ray Tune's do, fails this."""
    plan = create_plan(SAMPLED, 20, tuning={"lookahead": 3})
    sequential = create_search(tmp_path / "alone", plan)
    scored = simulate_search(sequential, get_weight)
    assert {"stopped", "complete"} == {
        result.outcome.status for result in sequential.results.values()
    }
    for order_seed in range(3):
        directory = tmp_path / str(order_seed)
        first = simulate_search(
            create_search(directory, plan),
            get_weight,
            max_concurrent=4,
            order_seed=order_seed,
            max_fold_count=7 + 4 * order_seed,
        )
        resumed = create_search(directory, plan)
        assert (
            sorted(
                first
                + simulate_search(resumed, get_weight, max_concurrent=2, order_seed=order_seed)
            )
            == scored
        )
        assert format_table(resumed) == format_table(sequential)


def test_search_prunes_a_worse_network_but_not_a_nearly_equal_one(tmp_path):
    search = create_search(tmp_path / "on", create_plan(GRID))
    simulate_search(search, get_weight)
    assert [result.folds for result in search.results.values()] == [3, 1, 3]
    assert search.results[2].outcome == TrialOutcome("stopped", TrialReason.PRUNED)
    unpruned = create_search(tmp_path / "off", create_plan(GRID, tuning={"stop_early": False}))
    assert len(simulate_search(unpruned, get_weight)) == 9


def test_search_times_out_only_after_a_complete_trial(tmp_path):
    search = create_search(tmp_path, create_plan(SAMPLED, has_time_limit=True), timeout_seconds=0)
    simulate_search(search, lambda _: 1, max_concurrent=3, order_seed=4)
    outcomes = [result.outcome for result in search.results.values()]
    assert len(outcomes) < 6 and TrialOutcome() in outcomes
    assert TrialOutcome("stopped", TrialReason.OUT_OF_TIME) in outcomes


def test_estimate_effects_ranks_the_influential_key_first(tmp_path):
    search = create_search(tmp_path, create_plan(GRID))
    simulate_search(search, get_weight)
    first, second = estimate_effects(search.plan.space, load_trials(search.plan, search.store))
    assert (first.key, first.worst_level, first.is_significant) == (
        "alignment.weight",
        "0.01",
        True,
    )
    assert (second.key, second.is_significant) == ("elm.beta", False)


def test_load_trials_lists_a_failed_network_and_the_page_omits_its_cause(tmp_path):
    weights = "network.weights: {grid: [/data/private/w.safetensors, random]}\n"
    plan = create_plan(weights + GRID, name="<b>x</b>")
    search = create_search(tmp_path, plan)
    search.end_network(
        next(search.propose_networks()),
        TrialOutcome("failed", TrialReason.UNUSABLE, "/data/private: `case-7`"),
    )
    simulate_search(create_search(tmp_path, plan), get_weight)
    trials = load_trials(plan, search.store)
    assert [trial.number for trial in trials] == list(range(1, 19))
    assert format_table(search).count("case-7") == 3 and find_tied_trials(trials)[0].network > 1
    page = render_campaign_page(
        plan, trials, {"cohorts": {"train": COHORT_METRICS, "<i>": COHORT_METRICS}}
    )
    assert not re.search("case-7|private|<b>|<i>|https?://", page)
    assert (
        TrialReason.UNUSABLE in page
        and page.count('class="winner"') == 1
        and "image/svg+xml" in page
    )
