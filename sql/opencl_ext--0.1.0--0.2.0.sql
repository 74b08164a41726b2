-- Updates the objects of release 0.1.0 to those of 0.2.0.

-- cl_columns carries many columns through one key of an index. Only the access method can read its result.

CREATE TYPE cl_column_group;

CREATE FUNCTION cl_column_group_in(cstring)
RETURNS cl_column_group
AS 'MODULE_PATHNAME' LANGUAGE c STRICT IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION cl_column_group_in(cstring)
IS 'refuses any input';

CREATE FUNCTION cl_column_group_out(cl_column_group)
RETURNS cstring
AS 'MODULE_PATHNAME' LANGUAGE c STRICT IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION cl_column_group_out(cl_column_group)
IS 'refuses any output';

CREATE FUNCTION cl_column_group_analyze(internal)
RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c STRICT PARALLEL SAFE;
COMMENT ON FUNCTION cl_column_group_analyze(internal)
IS 'tells ANALYZE to gather no statistics';

CREATE TYPE cl_column_group (
    INPUT = cl_column_group_in,
    OUTPUT = cl_column_group_out,
    ANALYZE = cl_column_group_analyze,
    INTERNALLENGTH = VARIABLE,
    ALIGNMENT = double
);
COMMENT ON TYPE cl_column_group IS 'the result of cl_columns';

CREATE FUNCTION cl_columns(VARIADIC columns "any")
RETURNS cl_column_group
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION cl_columns("any")
IS 'lists many columns and expressions as one key of an opencl index';

-- A function cannot gain a result column in place.
DROP FUNCTION cl_index_info(regclass);

CREATE FUNCTION cl_index_info(index regclass)
RETURNS TABLE (
    column_name text,
    encoding text,
    bits integer,
    bytes bigint,
    device_bits integer,
    device_bytes bigint,
    segments integer,
    live_rows bigint,
    deleted_rows bigint,
    tail_rows bigint,
    free_pages bigint,
    format_version integer,
    reindex_advised boolean
)
AS 'MODULE_PATHNAME', 'cl_index_info_0_2' LANGUAGE c STRICT VOLATILE PARALLEL RESTRICTED ROWS 4;
COMMENT ON FUNCTION cl_index_info(regclass)
IS 'the layout and sizes of an opencl index, by column';

DROP FUNCTION cl_workers();

CREATE FUNCTION cl_workers()
RETURNS TABLE (
    pid integer,
    mode text,
    device_description text,
    clients integer,
    bytes_resident bigint,
    bytes_allocated bigint,
    kernel_launches bigint,
    cache_hits bigint,
    evictions bigint,
    backend_pid integer,
    database text,
    lag_bytes bigint,
    lag_ms double precision
)
AS 'MODULE_PATHNAME', 'cl_workers_0_2' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 4;
COMMENT ON FUNCTION cl_workers()
IS 'the OpenCL workers, followers and sealers of this server';

CREATE FUNCTION cl_stat_queries()
RETURNS TABLE (
    userid oid,
    dbid oid,
    queryid bigint,
    query text,
    device_calls bigint,
    declined_calls bigint,
    fallback_calls bigint,
    reason text,
    kernel_ms double precision,
    heap_fetches bigint
)
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_stat_queries()
IS 'the rows of the view cl_stat_queries';

CREATE VIEW cl_stat_queries AS SELECT * FROM cl_stat_queries();
COMMENT ON VIEW cl_stat_queries
IS 'how often each query on a table with an opencl index has used the device, and why not';
GRANT SELECT ON cl_stat_queries TO PUBLIC;

CREATE FUNCTION cl_stat_reset()
RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_stat_reset()
IS 'empties cl_stat_queries for the whole server';
REVOKE ALL ON FUNCTION cl_stat_reset() FROM PUBLIC;

CREATE FUNCTION cl_advise(query text)
RETURNS TABLE (relation regclass, statement text, reason text)
AS 'MODULE_PATHNAME' LANGUAGE c STRICT VOLATILE PARALLEL UNSAFE ROWS 2;
COMMENT ON FUNCTION cl_advise(text)
IS 'the opencl indexes that would serve a query, which is planned and not run';

CREATE FUNCTION cl_advise()
RETURNS TABLE (relation regclass, statement text, reason text)
AS 'MODULE_PATHNAME', 'cl_advise_declined' LANGUAGE c VOLATILE PARALLEL UNSAFE ROWS 2;
COMMENT ON FUNCTION cl_advise()
IS 'the opencl indexes that would serve the queries which have lacked columns';

CREATE FUNCTION cl_self_test()
RETURNS TABLE (test text, result text, detail text)
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL UNSAFE ROWS 20
SET search_path = pg_catalog, pg_temp;
COMMENT ON FUNCTION cl_self_test()
IS 'compares the device''s answers with PostgreSQL''s, on temporary tables';
