"""Database engines to run SQL on.

SQLite and DuckDB run in this process. ``make test-engines`` installs the others and names their
folder in ``CALIBRE_ENGINES``; each is then started on loopback, with its data in a fresh folder.
"""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest

FOLDER = os.environ.get("CALIBRE_ENGINES")
LOOPBACK = "127.0.0.1"
USER = "nobody" if getattr(os, "geteuid", None) and os.geteuid() == 0 else None
"""The servers refuse to run as root."""


class Engine:
    """Holds one table, ``t``, whose column ``n`` numbers the rows."""

    def __init__(self, connection, quote='"', mark="?"):
        self.cursor = connection.cursor()
        self.quote = quote
        self.mark = mark

    def quoted(self, name):
        return self.quote + name.replace(self.quote, 2 * self.quote) + self.quote

    def load(self, columns):
        """Take a dict from each name to its type and its values."""
        rows = [
            (n, *row) for n, row in enumerate(zip(*(v for _, v in columns.values()), strict=True))
        ]
        types = ", ".join(f"{self.quoted(name)} {kind}" for name, (kind, _) in columns.items())
        self.fill(f"n INT, {types}", rows)

    def fill(self, schema, rows):
        self.cursor.execute("DROP TABLE IF EXISTS t")
        self.cursor.execute(f"CREATE TABLE t ({schema})")
        marks = ", ".join([f"({', '.join([self.mark] * len(rows[0]))})"] * len(rows))
        self.cursor.execute(f"INSERT INTO t VALUES {marks}", [cell for row in rows for cell in row])

    def select(self, expression):
        self.cursor.execute(f"SELECT {expression} FROM t ORDER BY n")
        return [value for (value,) in self.cursor.fetchall()]


class Translated(Engine):
    """DuckDB, running what SQLGlot reads in the dialect of a hosted engine."""

    def __init__(self, connection, dialect):
        super().__init__(connection)
        self.transpile = partial(
            pytest.importorskip("sqlglot").transpile, read=dialect, write="duckdb"
        )

    def select(self, expression):
        (translated,) = self.transpile(expression)
        return super().select(translated)


class Spark(Engine):
    quote = "`"

    def __init__(self, session):
        self.session = session

    def fill(self, schema, rows):
        for ours, theirs in [("FLOAT8", "DOUBLE"), ("FLOAT4", "FLOAT"), ("TEXT", "STRING")]:
            schema = schema.replace(ours, theirs)
        self.session.createDataFrame(rows, schema).coalesce(1).createOrReplaceTempView("t")

    def select(self, expression):
        rows = self.session.sql(f"SELECT n, {expression} AS value FROM t").collect()
        return [value for _, value in sorted(rows)]


def _program(name):
    if not FOLDER:
        pytest.skip("make test-engines runs this engine")
    return Path(FOLDER, "bin", name).absolute()


@contextmanager
def _server(prepare, serve, connect):
    """Run two commands, in which {data} and {port} are filled in, and yield a connection."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        if USER:
            shutil.chown(folder, USER)
        with socket.create_server((LOOPBACK, 0)) as free:
            port = free.getsockname()[1]
        prepare, serve = (
            [str(word).format(data=f"{folder}/data", port=port) for word in command]
            for command in (prepare, serve)
        )
        subprocess.run(prepare, user=USER, cwd=folder, check=True)
        with subprocess.Popen(serve, user=USER, cwd=folder, stdout=log, stderr=log) as server:
            try:
                with closing(_once_ready(server, log, partial(connect, port))) as connection:
                    yield connection
            finally:
                server.terminate()


def _once_ready(server, log, connect):
    deadline = time.monotonic() + 120
    while True:
        try:
            return connect()
        except Exception as error:
            if server.poll() is not None or time.monotonic() > deadline:
                log.seek(0)
                raise RuntimeError(log.read().decode()) from error
            time.sleep(0.2)


@contextmanager
def _sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield Engine(connection)


@contextmanager
def _duckdb(hosted=None):
    with pytest.importorskip("duckdb").connect() as connection:
        yield Translated(connection, hosted) if hosted else Engine(connection)


@contextmanager
def _postgres():
    prepare = [_program("initdb"), "-D", "{data}", "-U", "test", "-E", "UTF8", "--no-sync"]
    serve = [_program("postgres"), "-D", "{data}", "-p", "{port}", "-h", LOOPBACK, "-k", ""]
    import psycopg

    def connect(port):
        return psycopg.connect(
            host=LOOPBACK, port=port, user="test", dbname="postgres", autocommit=True
        )

    with _server(prepare, serve, connect) as connection:
        yield Engine(connection, mark="%s")


@contextmanager
def _of_mysqls_kind(prepare, program, *options):
    import pymysql

    def connect(port):
        return pymysql.connect(host=LOOPBACK, port=port, user="root", autocommit=True)

    place = ["--port={port}", f"--bind-address={LOOPBACK}", "--socket={data}/socket"]
    serve = [program, "--no-defaults", "--datadir={data}", *place, *options]
    with _server(prepare, serve, connect) as connection:
        connection.query("CREATE DATABASE calibre CHARACTER SET utf8mb4")
        connection.select_db("calibre")
        yield Engine(connection, quote="`", mark="%s")


def _mysql():
    program = _program("mysqld")
    prepare = [program, "--no-defaults", "--datadir={data}", "--initialize-insecure"]
    return _of_mysqls_kind(prepare, program, "--mysqlx=OFF", "--skip-log-bin")


def _mariadb():
    if not FOLDER or not shutil.which("mariadb-install-db"):
        pytest.skip("make test-engines runs MariaDB where the system has it")
    prepare = ["mariadb-install-db", "--no-defaults", "--datadir={data}"]
    return _of_mysqls_kind([*prepare, "--auth-root-authentication-method=normal"], "mariadbd")


@contextmanager
def _spark():
    java = _program("java").resolve()
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_HOME", str(java.parents[1]))
        patch.setenv("SPARK_LOCAL_IP", LOOPBACK)
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.driver.host": LOOPBACK,
            "spark.ui.enabled": False,
            "spark.sql.warehouse.dir": folder,
        }
        with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
            yield Spark(session)


STARTERS = {
    "sqlite": _sqlite,
    "duckdb": _duckdb,
    "postgres": _postgres,
    "mysql": _mysql,
    "mariadb": _mariadb,
    "spark": _spark,
    "bigquery": partial(_duckdb, "bigquery"),
    "snowflake": partial(_duckdb, "snowflake"),
}
