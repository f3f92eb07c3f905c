import conformance
import pytest


@pytest.fixture(scope="module")
def cases():
    return conformance.collect()


def test_node_cases_with_open_dimensions(cases):
    """Expanded functions are left out: some broadcast a head's single value over an open width."""
    plain = [case for case in cases if "_expanded" not in case.name]
    outcomes = conformance.run_all("reference", plain, jobs=2, open_sizes=True)
    assert [f"{outcome.name}: {outcome.detail}" for outcome in outcomes if outcome.verdict == "wrong"] == []
    assert sum(outcome.verdict == "passed" for outcome in outcomes) >= 0.9 * len(outcomes)


def test_node_cases_pass_or_are_refused_by_name(runner, cases):
    outcomes = conformance.run_all(runner.backend, cases, jobs=2)
    assert len(outcomes) > 1000
    assert [f"{outcome.name}: {outcome.detail}" for outcome in outcomes if outcome.verdict == "wrong"] == []
    assert sum(outcome.verdict == "passed" for outcome in outcomes) >= 0.9 * len(outcomes)
