import json
import re
from pathlib import Path

import duckdb
import pytest

from specdsl_runtime.store.database import build_database, connect
from tests.support.records import STUDY, hinted_is_better, make_record

SCHEMA_PAGE = Path(__file__).parents[2] / "docs" / "sql.md"


def rows(connection, query):
    return connection.execute(query).fetchall()


def test_the_file_holds_the_run_and_replaces_one_that_is_open(tmp_path):
    record, path = make_record(tmp_path), tmp_path / "it's [a] run" / "results.duckdb"
    path.parent.mkdir()
    duckdb.connect(path).close()
    with duckdb.connect(path, read_only=True):
        build_database(record, path)
    assert list(path.parent.iterdir()) == [path]
    with duckdb.connect(path, read_only=True) as database:
        by_arm = (
            "SELECT arm, count(*), avg(passed::INT), avg(missed::INT) FROM episodes GROUP BY 1 ORDER BY 1"
        )
        assert rows(database, by_arm) == [("hinted", 40, 0.75, 0.25), ("plain", 40, 0.5, 0.5)]
        assert rows(database, "SELECT sum(cost) FROM calls") == [(pytest.approx(record.spend.cost),)]
        assert rows(database, "SELECT name, outcome, criteria->>'better' FROM claims") == [
            ("helps", "supported", "true")
        ]
        assert rows(database, "SELECT key->>'arm' FROM estimates") == [(None,), ("plain",), ("hinted",)]
        assert rows(database, "SELECT min(started)::TEXT FROM attempts") == [("2027-01-15 08:00:00",)]
    # The header's storage version, which is 64 in DuckDB 1.0.
    assert int.from_bytes(path.read_bytes()[12:20], "little") == 64


@pytest.mark.parametrize("status", ["complete", "running"])
def test_statuses_and_scores_follow_missing(tmp_path, status):
    special = {"1": {"status": "error", "passed": None}, "2": {"note": "bad"}, "3": {"status": "cut"}}
    spec = STUDY + 'missing { error = score(passed = false)  valid = note != "bad" }'
    record = make_record(
        tmp_path,
        spec,
        status=status,
        measure=lambda one: hinted_is_better(one) | special.get(one.task.id, {}),
    )
    assert rows(connect(record), "SELECT status, counted, passed FROM episodes LIMIT 4") == [
        ("error", True, False),
        ("invalid", False, True),
        ("cut", False, False),
        ("finished", True, True),
    ]


def test_odd_names_and_values_survive(tmp_path):
    tasks = [{"id": "007", 'a "b"; --': "=1+1", "tags": ["x"], "mixed": 1}, {"id": "1.10", "mixed": "two"}]
    steps = [{"Step": 1.5, "seen": {"a": 1}}, {"Step": None, "order": "\ud800\x00'"}]
    record = make_record(
        tmp_path,
        STUDY.replace("1..40", 'file("tasks.json")'),
        files={"tasks.json": json.dumps(tasks)},
        measure=lambda episode: {"passed": True, "note": "2024-01-01", "steps": steps},
    )
    database = connect(record)
    assert rows(
        database, 'SELECT task, "task.a ""b""; --", "task.tags", "task.mixed", note FROM episodes LIMIT 2'
    ) == [
        ("007", "=1+1", '["x"]', "1", "2024-01-01"),
        ("1.10", None, None, "two", "2024-01-01"),
    ]
    assert rows(database, 'SELECT step, Step_, seen, "order" FROM steps LIMIT 2') == [
        (1, 1.5, '{"a":1}', None),
        (2, None, None, "?\x00'"),
    ]


@pytest.mark.parametrize("query", ["FROM read_text('{}')", "COPY episodes TO '{}'", "SET threads = 2"])
def test_a_query_reaches_no_file_or_setting(tmp_path, query):
    database = connect(make_record(tmp_path))
    with pytest.raises((duckdb.PermissionException, duckdb.InvalidInputException)):
        database.execute(query.format(tmp_path / "hints.prereg"))


def test_the_documented_schema_is_the_real_one(tmp_path):
    database, page = connect(make_record(tmp_path)), SCHEMA_PAGE.read_text(encoding="utf-8")
    keys = {"episode": "VARCHAR", "stage": "VARCHAR", "arm": "VARCHAR", "task": "VARCHAR", "seed": "BIGINT"}
    documented = {}
    for table, body in re.findall(r"^## `(\w+)`\n(.*?)(?=^## |\Z)", page, flags=re.MULTILINE | re.DOTALL):
        documented[table] = dict(keys) if "the key columns" in body else {}
        for names, kind in re.findall(r"^\| (`[a-z_`, ]+`) \| ([A-Z]+) \|", body, flags=re.MULTILINE):
            documented[table] |= dict.fromkeys(re.findall(r"\w+", names), kind)
    of_this_study = re.compile(r"passed|note|missed|agent_.*")
    assert documented == {
        table: {
            name: kind
            for name, kind, *_ in rows(database, f"DESCRIBE {table}")
            if not of_this_study.fullmatch(name)
        }
        for (table,) in rows(database, "SHOW TABLES")
    }
    for query in re.findall(r"```sql\n(.*?)```", page, flags=re.DOTALL):
        assert database.execute(query).description
