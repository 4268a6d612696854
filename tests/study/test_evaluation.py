from dataclasses import replace

import numpy as np
import pytest

import levelcrf
from levelcrf import phantoms
from levelcrf.core.metrics import dice
from levelcrf.study import evaluation
from levelcrf.study.evaluation import GRAPH_CUT, LEVEL_SET
from levelcrf.study.plots import scores_figure
from levelcrf.study.scores import Evaluation, Score

QUICK = {"preset": "muscle", "paper": True, "prior": False, "spacing": 3.2}


@pytest.fixture(scope="module")
def cases():
    return [replace(phantoms.abdomen(seed), patient=f"patient {seed // 2}") for seed in range(4)]


def test_a_score_is_that_of_a_model_trained_on_the_other_patients(cases):
    result = levelcrf.evaluate(cases, folds=2, **QUICK)
    scores = {score.method: score for score in result.scores if score.case == cases[0].name}
    for method, kind, solver in [
        ("level set", "crf", "level-set"),
        ("graph cut", "crf", "graph-cut"),
        ("active regions", "active-regions", "level-set"),
    ]:
        found = levelcrf.train(cases[2:], kind=kind, **QUICK).segment(cases[0], solver=solver).labels.data
        assert scores[method].dice == dice(found, cases[0].labels)
        assert (scores[method].patient, scores[method].hd95_unit) == ("patient 0", "mm")


def test_unknown_voxels_count_for_nothing(cases):
    known = np.zeros(cases[0].grid.shape, bool)
    known[..., :128] = True
    half = replace(cases[0], labels=cases[0].labels * known, known=known)
    result = levelcrf.evaluate([half, *cases[2:]], folds=2, methods=[GRAPH_CUT], **QUICK)
    found = levelcrf.train(cases[2:], **QUICK).segment(cases[0], solver="graph-cut").labels.data
    assert found[~known].any()
    assert result.scores[0].dice == dice(found[known], half.labels[known])


def test_cases_that_cannot_be_used_are_listed_and_the_rest_are_scored(cases):
    bare = replace(cases[1], labels=None)
    result = levelcrf.evaluate([cases[0], bare, cases[2]], methods=[GRAPH_CUT], **QUICK)
    assert [score.case for score in result.scores] == [cases[0].name, cases[2].name]
    assert result.errors == (f"{bare.name}: the case has no labels.",)
    assert "2 folds" in result.warnings[0]


def test_each_structure_is_scored_against_its_own_labels():
    cases = [phantoms.brain_tumour(seed) for seed in range(2)]
    choices = {"preset": "brain-tumour", "paper": True, "spacing": 3, "structures": {"core": (1, 4), "oedema": (2,)}}
    core, oedema = evaluation.evaluate(cases, methods=[GRAPH_CUT], **choices).scores[:2]
    found = levelcrf.train(cases[1:], **choices).segment(cases[0], solver="graph-cut").labels.data
    assert (core.structure, core.dice) == ("core", dice(found == 1, np.isin(cases[0].labels, (1, 4))))
    assert (oedema.structure, oedema.dice) == ("oedema", dice(found == 2, cases[0].labels == 2))


def test_the_shape_prior_matters_on_the_muscle_phantoms(cases):
    methods = [LEVEL_SET, replace(LEVEL_SET, name="no prior", beta=0)]
    choices = {"preset": "muscle", "paper": True, "shape_term": "signed"}
    with_prior, without = levelcrf.evaluate(cases, folds=2, methods=methods, **choices).summary()
    assert with_prior["mean_jaccard"] > without["mean_jaccard"] + 0.03


def test_the_plot_sorts_cases_by_their_best_score_and_names_stay_text(tmp_path):
    jaccards = {("$a^$", "x"): 0.9, ("$a^$", "y"): 0.1, ("b", "x"): 0.3, ("b", "y"): 0.5}
    result = Evaluation(tuple(Score(c, c, 1, "s", m, j, j, None, "mm", None) for (c, m), j in jaccards.items()))
    (axes,) = scores_figure(result).axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[0.3, 0.9], [0.5, 0.1]]
    assert [row["best"] for row in result.summary()] == [1, 1]
    result.save(tmp_path)
    assert (tmp_path / "scores.png").stat().st_size
