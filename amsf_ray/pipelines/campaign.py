"""The output directory of `tune`: its trials, and the run of the winner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from amsf_ray.core.errors import DivergenceError, InputError, RunError
from amsf_ray.core.progress import Progress
from amsf_ray.core.storage import StoragePath
from amsf_ray.data.dataset import PreparedStudy
from amsf_ray.pipelines.output_directory import OutputDirectory, open_output_directory
from amsf_ray.pipelines.runs import RUN_FILES, Run
from amsf_ray.study.loader import dump_study
from amsf_ray.tuning.budget import SearchPlan
from amsf_ray.tuning.formatting import format_values
from amsf_ray.tuning.search import load_trials
from amsf_ray.tuning.search_space import TrialValues
from amsf_ray.tuning.trial_store import TrialStore
from amsf_ray.tuning.trials import (
    Trial,
    TrialOutcome,
    TrialReason,
    find_tied_trials,
    format_trials_csv,
)

TRIALS_FILE = "trials.csv"
BEST_STUDY_FILE = "best.yaml"
REPORT_FILE = "report.html"
RUN_DIRECTORY = "run"
CAMPAIGN_FILES = (TRIALS_FILE, BEST_STUDY_FILE, REPORT_FILE, RUN_DIRECTORY, "campaign")


@dataclass(frozen=True)
class Campaign:
    """The result of `tune`."""

    directory: StoragePath
    trials: list[Trial]
    winner: Trial
    run: Run  # the winner, trained on all training patients and evaluated once


@dataclass(frozen=True)
class CampaignDirectory:
    """The files and the resumable state of the campaign `plan` in `output`."""

    output: OutputDirectory
    plan: SearchPlan

    @property
    def stage_directory(self) -> StoragePath:
        return self.output.root / "campaign" / "stages"

    @property
    def store(self) -> TrialStore:
        return TrialStore(self.output.root / "campaign" / "ledger")

    @property
    def is_searched(self) -> bool:
        return self.output.state.get("searched", False)

    @property
    def is_finished(self) -> bool:
        """The report is written last, so a campaign with all its files has nothing to write."""
        return self.output.has_required_files and self.load_run_output().is_finished

    def load_run_output(self) -> OutputDirectory:
        """Return the state of the winner's run, without locking it."""
        return OutputDirectory(self.output.root / RUN_DIRECTORY, "train", RUN_FILES)

    def require_replaceable(self) -> None:
        """Raise `InputError` if finishing the campaign would replace a file of the user's."""
        if not self.is_finished:
            self.output.require_replaceable()
            self.load_run_output().require_replaceable()

    def discard_outdated_trials(self) -> None:
        """Delete stored scores from earlier algorithms, which cannot be compared with new ones."""
        if not self.output.has_current_algorithms:
            self.store.clear()
            self.output.record_algorithms()

    def train_winner(
        self,
        prepare_dataset: Callable[[TrialValues], PreparedStudy],
        train_run: Callable[[PreparedStudy, OutputDirectory], Run],
        progress: Progress,
    ) -> Campaign:
        """Train the best trial with `train_run`, and write the campaign's files.

        A winner that cannot be fitted on all training patients fails, and the next trial wins.
        """
        directory, was_finished = self.output.directory, self.is_finished
        while True:
            trials = self._load_trials()
            if not was_finished:
                (directory / TRIALS_FILE).write_text(format_trials_csv(trials, [*self.plan.space]))
            if not (tied_trials := find_tied_trials(trials)):
                self._reset()
                raise self._make_all_failed_error(trials)
            winner = tied_trials[0]
            progress.note(f"Trial {winner.number} wins: {format_values(winner.values)}")
            dataset = prepare_dataset(winner.values)
            if not was_finished:
                (directory / BEST_STUDY_FILE).write_text(dump_study(dataset.study))
            run_directory = self.output.root / RUN_DIRECTORY
            with open_output_directory(run_directory, "train", RUN_FILES) as run_output:
                try:
                    run = train_run(dataset, run_output)
                    break
                except (InputError, DivergenceError) as error:
                    if isinstance(error, InputError) and error.problems[0].file:
                        raise  # the cause is a file, not the trial's settings
                    progress.note(f"Trial {winner.number} failed on all training patients: {error}")
                    causes = self.output.state.get("refused", {})
                    self.output.save_state(refused=causes | {str(winner.number): str(error)})

        if not was_finished:
            from amsf_ray.reporting.tuning import render_campaign_page  # imports Matplotlib

            page = render_campaign_page(self.plan, trials, run.metrics)
            (directory / REPORT_FILE).write_text(page)
        return Campaign(self.output.root, trials, winner, run)

    def _load_trials(self) -> list[Trial]:
        causes = self.output.state.get("refused", {})
        return [
            replace(trial, outcome=TrialOutcome("failed", TrialReason.REFUSED, cause))
            if (cause := causes.get(str(trial.number)))
            else trial
            for trial in load_trials(self.plan, self.store)
        ]

    def _reset(self) -> None:
        """Release the directory for a corrected campaign, which reuses the stages that apply."""
        self.store.clear()
        (self.output.directory / BEST_STUDY_FILE).remove()
        self.output.save_state(searched=False, refused={})
        self.output.release_identity()

    def _make_all_failed_error(self, trials: Sequence[Trial]) -> Exception:
        outcome, file = trials[0].outcome, self.output.root / TRIALS_FILE
        message = f"Every trial failed, and {file} gives each cause. The first: {outcome.cause}"
        if outcome.reason == TrialReason.UNTRAINED:
            return RunError(message)
        return InputError.from_cause(message, "Then run the command again.")
