import pytest

from pantheon.batch import read_results, run_batch
from tests.batch.lab import agent, ask


@pytest.mark.parametrize(
    ("answer", "expected", "exact", "contains"),
    [
        ("**Oslo.**", " oslo", True, True),
        ("It is Oslo, I think.", "Oslo", False, True),
        ("Oslofjord", "Oslo", False, False),
        ("首都是北京。", "北京", False, True),
        ("1,200.50", 1200.5, True, True),
        ("It is 4.0.", 4, False, True),
        ("0", 0, True, True),
        ("False", False, True, True),
        *((text, "4", False, False) for text in ("14", "-4", "4.5", "0.4", "4,000", "004")),
        ("3.10.1", "3.1", False, False),
        ("NYC", ["New York", "nyc"], True, True),
        ('```json\n{"b":[1],"a":2}\n```', {"a": 2, "b": [1]}, True, True),
        ("anything", "?", False, False),
    ],
)
async def test_answers_are_compared_as_a_person_would(tmp_path, answer, expected, exact, contains):
    tasks = [{"prompt": answer, "Expected Answer": expected}]

    by_default = await run_batch(agent, tasks, tmp_path / "a")
    loosely = await run_batch(agent, tasks, tmp_path / "b", score="contains")

    assert (by_default.pass_rate, loosely.pass_rate) == (exact, contains)


async def test_a_failed_task_does_not_pass_and_one_with_no_answer_is_not_scored(tmp_path):
    tasks = [{"prompt": p, "expected": e} for p, e in [("a", "a"), ("raise", "a"), ("a", "")]]

    summary = await run_batch(agent, tasks, tmp_path)

    assert (summary.scored, summary.pass_rate) == (2, 0.5)
    assert "50.0% (1 of 2)" in str(summary)


async def test_a_function_scores_the_run_with_or_without_its_row(tmp_path):
    async def weighed(run, row):
        return row["weight"]

    tasks = [{"prompt": ask("clock"), "weight": 1}, {"prompt": "hi", "weight": 0.5}]

    used_a_tool = await run_batch(agent, tasks, tmp_path / "a", score=lambda run: bool(run.results))
    by_weight = await run_batch(agent, tasks, tmp_path / "b", score=weighed)

    assert (used_a_tool.passed, used_a_tool.total_score) == (1, 1)
    assert (by_weight.passed, by_weight.total_score) == (1, 1.5)


@pytest.mark.parametrize("score", [lambda run: 1 / 0, lambda run: "yes", lambda run: float("nan")])
async def test_a_scoring_function_that_fails_loses_no_answer(tmp_path, score):
    await run_batch(agent, ["hi"], tmp_path, score=score)

    [row] = read_results(tmp_path)
    assert (row["status"], row["content"], row["passed"]) == ("done", "hi", False)
    assert "scoring function failed" in row["error"]
