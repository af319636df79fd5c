"""A large run takes other paths to save memory, which must change nothing that it writes."""

from specdsl_runtime.evidence.verify import verify
from tests.support.provider import Fault, Provider
from tests.support.study import two_arms


def test_the_paths_for_large_runs_give_the_same_documents_and_tables(cli, tmp_path, monkeypatch):
    with Provider(faults=[None, Fault(status=500), Fault("drop")]) as provider:
        spec = two_arms(tmp_path, provider.settings(), turns=2)
        cli.ok("execute", spec)
    for module in ("memory", "store.database", "store.run_record"):
        monkeypatch.setattr(f"specdsl_runtime.{module}.LARGE", 0)
    report = verify(spec)
    assert report.problems == []
    assert report.passed("documents") and report.passed("database")
