"""Between the looks of `seeds = "auto"`: whether to go on, and what going on may cost."""

from collections.abc import Sequence
from itertools import pairwise

from ...core.phrases import count, listed
from ..loading.evidence import evidence
from ..loading.stored import StoredStudy
from ..planning.looks import planned_seeds
from ..planning.plan import Plan
from ..planning.planned_runs import PlannedRun
from ..store.damage import Say
from ..store.folder import Folder
from .capacity import Allocation, default_jobs, disk_note, size


def later_looks(planned: Plan) -> list[list[PlannedRun]]:
    """The runs that each would add."""
    seeds = planned_seeds(len(planned.study["seeds"]), planned.study["max_seeds"]) if planned.can_grow else []
    return [[run for run in planned.whole if low <= run.spec.seed < high] for low, high in pairwise(seeds)]


def schedule(planned: Plan) -> str:
    seeds = planned_seeds(len(planned.study["seeds"]), planned.study["max_seeds"])
    return f"It looks at {listed(map(str, seeds))} seeds, and stops once the primary signals are decided."


def budget_cost(folder: Folder, planned: Plan, due: Sequence[PlannedRun], jobs: int | None, stack: int | None) -> str:
    """From sizes alone. `due` are the runs that the present look has yet to train."""
    looks = [due, *later_looks(planned)]
    runs, workers = [run for look in looks for run in look], jobs or default_jobs(set(planned.devices))
    memory = max(Allocation(look, workers, stack).memory_bytes for look in looks if look)
    return (
        f"The whole budget would be {count(len(runs), 'run')} to train, with up to {size(memory)} of memory "
        f"and {disk_note(folder, runs)}."
    )


def wants_another_look(folder: Folder, planned: Plan, say: Say) -> bool:
    """It reads the findings on the primary signals, and draws nothing."""
    from ...reports.analysis.questions import Questions

    if not planned.whole:
        return False
    look = f"Look {len(planned.looks)}, at {count(len(planned.study['seeds']), 'seed')}"
    if not planned.can_grow:
        say(f"{look}, spends the budget")
        return False
    stored = StoredStudy(folder)
    own = stored.points_in(None)
    # Going on without them would take other looks than an unbroken study does.
    if lacking := sum(not folder.run(run["id"]).record().get("diverged") for run in stored.failed if run["id"] in own):
        say(f"{look}, lacks {count(lacking, 'failed run')}; run the study again to go on")
        return False
    wanting = [finding for each in Questions.of(evidence(stored)) for finding in each.wanting_seeds]
    say(f"{look}: {'still undecided are' if wanting else 'no finding on a primary signal needs more seeds'}")
    for finding in wanting:
        say(f"  {finding.id}: {finding.remedy}")
    return bool(wanting)
