"""`merge` and `query` of a trace give what they give of its package, which SQLite copies row for row."""

import pytest

import longpole
from longpole.export.databases import merge
from longpole.formats.inputs import find
from longpole.formats.rocpd import schema
from longpole.formats.rocpd.writer import write_package
from longpole.formats.rocpd.writing import sharing
from support.commands import refusal
from support.jobs import random_job
from support.readers import sql
from support.recordings import Made, with_every_table
from support.traces import gpu_run

VIEWS = [*(f"rocpd_{table}" for table in schema.TABLES), "regions", "kernels", "top"]


def ranks(folder):
    """Some tables are long enough to go by pages, and some are not."""
    return longpole.load(random_job(folder, 1, ranks=4, steps=40))


def one_process(folder):
    return longpole.load(random_job(folder, 1, steps=40) / "1.json")


def gpus(folder):
    return longpole.load([gpu_run(folder / f"{n}.db", pid=10 + n, rank=n) for n in range(3)])


def shared_tables(folder):
    """The last five processes share theirs."""
    made = Made()
    with_every_table(made)
    for pid in range(100, 106):
        made.exit(made.process(pid, start=0, end=9000), 9)
    return made.build()


@pytest.fixture(params=[ranks, one_process, gpus, shared_tables])
def both(request, tmp_path, monkeypatch):
    """A trace, and the databases of its package."""
    monkeypatch.setattr(sharing, "FIRST_ALONE", 3)
    for name in "given", "package":
        (tmp_path / name).mkdir()
    trace = request.param(tmp_path / "given")
    return trace, write_package(trace, tmp_path / "package").databases


def timeless(rows):
    return sorted(repr(tuple(row)) for row in rows if "schema_creation_time" not in row)


def tables_in(path):
    listed = sql(path, "SELECT name, sql FROM sqlite_master WHERE type = 'table'")
    # The tags of the metadata are in another order, so their ids differ.
    columns = {name: "tag, value" if "metadata" in name else "*" for name, _ in listed}
    return {n: (made, timeless(sql(path, f'SELECT {columns[n]} FROM "{n}"'))) for n, made in listed}


def test_the_merged_file_is_the_same(both, tmp_path, monkeypatch):
    trace, databases = both
    merge(trace, tmp_path, "direct")
    monkeypatch.setenv("LONGPOLE_SQLITE", "sql")  # Then SQLite itself creates every table.
    merge(find(databases), tmp_path, "copied")
    direct, copied = (tables_in(tmp_path / f"{name}.db") for name in ("direct", "copied"))
    # SQLite also lists the tables that it was told to put no rows in.
    assert {*direct.pop("sqlite_sequence")[1]} <= {*copied.pop("sqlite_sequence")[1]}
    assert direct == copied
    assert len(direct) == len(schema.TABLES) * len(databases)
    assert sql(tmp_path / "direct.db", "PRAGMA integrity_check") == [("ok",)]
    assert sql(tmp_path / "direct.db", "PRAGMA foreign_key_check") == []
    assert len(longpole.load(tmp_path / "direct.db").spans) == len(trace.spans)


def test_a_query_sees_the_same_rows(both):
    trace, databases = both
    every = " UNION ALL ".join(f"SELECT * FROM dump_{view}" for view in VIEWS)
    script = "".join(_dump(view, databases[0]) for view in VIEWS)
    direct, copied = (longpole.query(source, every, script=script) for source in (trace, databases))
    assert timeless(direct.rows()) == timeless(copied.rows())
    assert len(direct) > len(trace.spans)
    assert list(longpole.query(trace, "PRAGMA integrity_check").rows()) == [("ok",)]


@pytest.mark.parametrize(
    "command", [["merge"], ["convert", "-f", "rocpd"], ["query", "--query", "SELECT 1"]]
)
def test_a_trace_without_events_is_refused(tmp_path, command):
    (empty := tmp_path / "empty.json").write_text('{"traceEvents": []}')
    assert "holds no events" in refusal(*command, "-i", empty, "-d", tmp_path / "out")


def _dump(view, database):
    """A view with each row of that one as a text."""
    names = [name for (name,) in sql(database, f"SELECT name FROM pragma_table_info('{view}')")]
    row = " || ',' || ".join(f'quote("{name}")' for name in names)
    when = "WHERE tag != 'schema_creation_time'" if view == "rocpd_metadata" else ""
    return f"CREATE VIEW dump_{view} AS SELECT '{view}', {row} FROM {view} {when};"
