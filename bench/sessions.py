"""Connections to PostgreSQL, set up for the benchmark."""

from collections.abc import Mapping

from bench.libpq import Connection, literal
from bench.options import Options

SCHEMA = "opencl_bench"


def connect_with(settings: Mapping[str, str]) -> Connection:
    """A session that has run nothing but SET, so that its caches are cold and it has not loaded the library."""
    connection = Connection()
    for name, value in settings.items():
        connection.execute(f"SET {name} = {literal(value)}")
    return connection


def device_settings(options: Options) -> dict[str, str]:
    """Returns the fewest settings with which a session runs the benchmark's queries on the chosen device."""
    settings = {"search_path": SCHEMA, "jit": "off"}
    if options.force_device:
        settings["enable_seqscan"] = "off"
    if options.device is not None:
        settings["opencl.device"] = options.device
    return settings


def connect(options: Options, settings: Mapping[str, str] | None = None) -> Connection:
    """A session with a parallel worker for each core, in which new tables land in the benchmark's schema."""
    connection = connect_with(settings or {})
    extension_schema = connection.value(
        "SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'opencl_ext'"
    )
    connection.execute(f"""
        SET search_path = {SCHEMA}, {extension_schema or SCHEMA};
        SET client_min_messages = warning;
        SET DateStyle = ISO;
        SET jit = off;
        SET work_mem = '256MB';
        SET max_parallel_workers = {options.cores};
        SET max_parallel_workers_per_gather = {options.cores}""")
    return connection


def connect_plain(options: Options) -> Connection:
    connection = connect(options)
    connection.execute("SET opencl.enabled = off")
    return connection


def enable_device(connection: Connection, options: Options) -> float:
    """Lets a session's planner use the device. Returns the seconds spent on loading the library, if it had to."""
    connection.execute("SET opencl.enabled = on")
    if options.force_device:
        connection.execute("SET enable_seqscan = off")
    if options.device is None:
        return 0.0
    return connection.timed(f"LOAD 'opencl_ext'; SET opencl.device = {literal(options.device)}")[0]
