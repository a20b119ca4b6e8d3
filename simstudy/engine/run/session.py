"""A session holds a store's lease and a cluster, and runs any number of studies on them."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from simstudy.engine.cluster.lifecycle import Cluster
from simstudy.engine.cluster.options import ClusterOptions
from simstudy.engine.cluster.pool import WorkerPool
from simstudy.engine.environment import get_study_versions
from simstudy.engine.halts import CancellationMonitor, RunError
from simstudy.engine.progress import ProgressReporter
from simstudy.engine.run.compatibility import RunOptions
from simstudy.engine.run.outcomes import RunOutcome
from simstudy.engine.run.provenance import RunProvenance
from simstudy.engine.run.runner import StudyRun
from simstudy.engine.store.arrays import CorruptChunkError
from simstudy.engine.store.backend import Location, StorageBackend, open_backend
from simstudy.engine.store.lease import Lease, acquire_lease
from simstudy.engine.store.study_store import StudyStore, validate_store_location
from simstudy.engine.study import Study


@dataclass(frozen=True)
class RunResult:
    """How a run ended.

    Attributes
    ----------
    outcome : RunOutcome
        `COMPLETE` or `OUT_OF_TIME`. Every other outcome is raised as an exception.
    location : str or path
        The store's location, as passed to `open_session`.
    store : StudyStore
        The committed store, for reading until the session's next run.
    """

    outcome: RunOutcome
    location: Location
    store: StudyStore


@dataclass
class Session:
    """Runs studies one after another on one store and one cluster. Create it with `open_session`."""

    location: Location
    backend: StorageBackend
    lease: Lease
    cluster: Cluster
    provenance: RunProvenance
    cancellation: CancellationMonitor
    progress: ProgressReporter

    def run(self, study: Study, options: RunOptions = RunOptions()) -> RunResult:  # noqa: B008
        """Start, resume or extend `study` in the session's store.

        Parameters
        ----------
        study : Study
            May differ from the previous run's, as a config may between two `simstudy run` commands.
        options : RunOptions
            How to treat stored results.

        Returns
        -------
        RunResult

        Raises
        ------
        StoreConflictError
            If the stored results have another definition, or are not reproduced.
        OutOfTime
            If the session's time limit elapses before this run has written to the store.
        KeyboardInterrupt
            On SIGINT, SIGTERM or SIGHUP, after the finished replicates are stored.
        RunError
            If the cluster fails.
        """
        try:
            return self._run_once(study, options, options.verify)
        except CorruptChunkError:
            return self._run_once(study, options, verify=True)

    def _run_once(self, study: Study, options: RunOptions, verify: bool) -> RunResult:
        pool = WorkerPool(self.cluster, study.simulator, get_study_versions(study), self.cancellation)
        store = StudyStore(self.backend, self.lease.renew)
        with closing(pool):
            run = StudyRun(study, store, pool, self.provenance, options, self.cancellation, self.progress)
            return RunResult(run.execute(verify), self.location, store)


@contextmanager
def open_session(
    location: Location,
    provenance: RunProvenance,
    cluster_options: ClusterOptions = ClusterOptions(),  # noqa: B008
    max_seconds: float | None = None,
    quiet: bool = True,
) -> Iterator[Session]:
    """Acquire a store's lease and install the signal handlers. The cluster starts with the first task.

    Parameters
    ----------
    location : str or path
        The store's path or URL.
    provenance : RunProvenance
        Recorded in the store for each run.
    cluster_options : ClusterOptions
        Where tasks run.
    max_seconds : float, optional
        The time limit of the whole session.
    quiet : bool
        Write no progress to stderr.

    Yields
    ------
    Session

    Raises
    ------
    StoreError
        If `location` holds something other than a store, or another run holds its lease.
    RunError
        In place of any `OSError` within the session.
    """
    backend, cancellation = open_backend(location), CancellationMonitor(max_seconds)
    progress = ProgressReporter(quiet)
    try:
        validate_store_location(backend)
        with ExitStack() as stack:
            stack.enter_context(cancellation.install_handlers())
            lease = stack.enter_context(acquire_lease(backend))
            cluster = stack.enter_context(closing(Cluster(cluster_options, progress)))
            stack.enter_context(closing(progress))
            yield Session(location, backend, lease, cluster, provenance, cancellation, progress)
    except OSError as error:
        raise RunError(f"{backend.location}: {error}. Previously stored results are kept.") from error
