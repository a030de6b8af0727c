"""Plans a study's runs: every arm on every seed, and more seeds where a contrast is open."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain, count, islice, product

from pair.core.settings import UNTRAINED
from pair.study.config.schema import Study
from pair.study.kinds.data import benchmarks
from pair.study.kinds.generate import plan_generate
from pair.study.kinds.grade import plan_grade
from pair.study.kinds.report import report_of
from pair.study.kinds.tune import plan_run
from pair.study.links import Links, run_path
from pair.study.planning.graph import JobGraph, once

Seeds = dict[str, list[int]]
"""By arm, and for the untrained model."""


@once
def run_links(graph: JobGraph, name: str, seed: int) -> Links:
    """Plan each stage of one run, or of the untrained model, with its evaluation."""
    stages = [None] if name == UNTRAINED else plan_run(graph, graph.arms[name], seed)
    links = {}
    for number, trained in enumerate(stages, start=1):
        title = f"{name}, seed {seed}" + f", stage {number}" * (number > 1)
        responses = plan_generate(graph, title, trained, seed, benchmarks(graph))
        grades = plan_grade(graph, responses)
        stage = number if number < len(stages) else None
        for top, folder in (("runs", trained), ("responses", responses), ("evaluations", grades)):
            if folder:
                links[run_path(top, name, seed, stage)] = folder
    return links


def links_of(graph: JobGraph, seeds: Mapping[str, Iterable[int]]) -> Links:
    """Seed by seed, so that Snakemake tends to finish whole seeds first."""
    wanted = {name: set(each) for name, each in seeds.items()}
    links: Links = {}
    for seed, name in product(dict.fromkeys(chain(*seeds.values())), wanted):
        if seed in wanted[name]:
            links |= run_links(graph, name, seed)
    return links


def declared_seeds(graph: JobGraph) -> Seeds:
    return dict.fromkeys((UNTRAINED, *graph.arms), graph.study.seeds)


def wanted_seeds(graph: JobGraph, left_out: Collection[str] = ()) -> Seeds:
    """Plan the runs that are known to be needed, and wait for those that may call for more.

    The decision is the report's own, made again from the stored grades, so the two always agree and
    an interrupted study takes the same course. No contrast waits for the arms in `left_out`.
    """
    study, seeds = graph.study, declared_seeds(graph)
    if study.max_seeds is None:
        return seeds
    from pair.analysis.report.comparisons import LEFT_OUT
    from pair.analysis.report.contrasts import answer_contrasts
    from pair.analysis.report.loading import load_scores, load_stage

    order, load = _seed_order(study, study.max_seeds), cache(load_scores)
    while True:
        links = links_of(graph, seeds)
        draft = report_of(graph, links, seeds, partial=True)
        # Any other run that is missing will be made, even if it has failed once.
        never = (each for each in draft.missing if each.name in left_out)
        draft = replace(draft, missing=[replace(each, state=LEFT_OUT) for each in never])
        answers = answer_contrasts(load_stage(draft.stored_settings, draft.inputs, load))
        looks = [
            ((UNTRAINED, each.contrast["arm"], each.contrast["against"]), each.wants_seeds)
            for each in answers
            if each.wants_seeds
        ]
        grown = dict(seeds)
        for names, size in looks:
            wanted = order if graph.assumes_the_most else order[:size]
            grown |= {name: max(grown[name], wanted, key=len) for name in names}
        if grown == seeds:
            break
        seeds = grown
    for names, size in looks:
        runs = (run_links(graph, *each).values() for each in product(names, order[:size]))
        # After the last look nothing is left to decide.
        if size < len(order) and (due := [at for at in chain(*runs) if graph.planned[at].due]):
            graph.waits.append(tuple(due))
    return seeds


def _seed_order(study: Study, most: int) -> list[int]:
    """The study's own seeds, and then the numbers after them that no search uses."""
    later = (seed for seed in count(max(study.seeds) + 1) if seed not in study.search.seeds)
    return list(islice(chain(study.seeds, later), most))
