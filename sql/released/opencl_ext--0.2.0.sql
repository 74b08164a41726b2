-- The objects of the extension. docs/reference.md describes each.

CREATE FUNCTION opencl_handler(internal)
RETURNS index_am_handler
AS 'MODULE_PATHNAME' LANGUAGE c STRICT;
COMMENT ON FUNCTION opencl_handler(internal)
IS 'opencl index access method handler';

CREATE ACCESS METHOD opencl TYPE INDEX HANDLER opencl_handler;
COMMENT ON ACCESS METHOD opencl IS 'columns for filters and aggregates on an OpenCL device';

CREATE FUNCTION opencl_options(internal)
RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION opencl_options(internal)
IS 'declares the parameters of opencl_ops';

-- One class serves every type; the method itself refuses those that it cannot hold.
CREATE OPERATOR CLASS opencl_ops DEFAULT FOR TYPE anyelement USING opencl AS FUNCTION 1 opencl_options(internal);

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

-- Whatever uses a worker is PARALLEL RESTRICTED: a parallel process would start one of its own.

CREATE FUNCTION cl_devices()
RETURNS TABLE (
    platform integer,
    device integer,
    device_description text,
    platform_version text
)
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 2;
COMMENT ON FUNCTION cl_devices()
IS 'the OpenCL devices of this server';

CREATE FUNCTION cl_platforms()
RETURNS TABLE (
    platform integer,
    name text,
    vendor text,
    profile text,
    version text,
    extensions text[]
)
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 2;
COMMENT ON FUNCTION cl_platforms()
IS 'the OpenCL platforms of this server';

CREATE FUNCTION cl_device_info()
RETURNS TABLE (
    platform integer,
    device integer,
    platform_name text,
    name text,
    type text,
    vendor text,
    driver_version text,
    profile text,
    version text,
    version_major integer,
    version_minor integer,
    c_version text,
    c_version_major integer,
    c_version_minor integer,
    extensions text[],
    built_in_kernels text[],
    spir_versions text[],
    spir_version_majors integer[],
    spir_version_minors integer[],
    compute_units integer,
    clock_mhz integer,
    global_memory bigint,
    local_memory bigint,
    max_allocation bigint,
    max_constant_buffer bigint,
    max_parameter_size bigint,
    max_work_group_size bigint,
    unified_memory boolean,
    fp64 boolean,
    preferred_vector_width_char integer,
    preferred_vector_width_short integer,
    preferred_vector_width_int integer,
    preferred_vector_width_long integer,
    preferred_vector_width_half integer,
    preferred_vector_width_float integer,
    preferred_vector_width_double integer,
    native_vector_width_char integer,
    native_vector_width_short integer,
    native_vector_width_int integer,
    native_vector_width_long integer,
    native_vector_width_half integer,
    native_vector_width_float integer,
    native_vector_width_double integer,
    usable boolean,
    unusable_reason text
)
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 2;
COMMENT ON FUNCTION cl_device_info()
IS 'the main properties of each OpenCL device';

CREATE FUNCTION cl_device_properties()
RETURNS TABLE (
    platform integer,
    device integer,
    property text,
    value jsonb
)
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 200;
COMMENT ON FUNCTION cl_device_properties()
IS 'every property of each OpenCL device, by its OpenCL name';

CREATE FUNCTION cl_context()
RETURNS TABLE (
    platform integer,
    device integer,
    device_description text,
    worker_pid integer,
    created_at timestamptz,
    kernel_launches bigint,
    programs_built bigint,
    bytes_uploaded bigint,
    bytes_resident bigint,
    bytes_allocated bigint,
    memory_limit bigint,
    mode text
)
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 1;
COMMENT ON FUNCTION cl_context()
IS 'this backend''s OpenCL context, if it has one';

CREATE FUNCTION cl_programs()
RETURNS TABLE (
    name text,
    kernels text[],
    options text,
    binary_size bigint,
    build_ms double precision,
    from_disk boolean,
    uses bigint
)
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED ROWS 1;
COMMENT ON FUNCTION cl_programs()
IS 'the programs of this backend''s OpenCL context';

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

CREATE FUNCTION cl_release_context()
RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_release_context()
IS 'drops this backend''s OpenCL context; false if it had none';

-- The text forms take quoted literals and untyped parameters, and read them as the column's type.

CREATE FUNCTION cl_select(relation anyelement, column_name text, op text, operand "any")
RETURNS SETOF anyelement
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_select(anyelement, text, text, "any")
IS 'the rows whose column passes a comparison, found on the device';

CREATE FUNCTION cl_select(relation anyelement, column_name text, op text, operand text)
RETURNS SETOF anyelement
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_select(anyelement, text, text, text)
IS 'the rows whose column passes a comparison, found on the device';

CREATE FUNCTION cl_select_between(relation anyelement, column_name text, low "any", high "any", bounds text DEFAULT '[]')
RETURNS SETOF anyelement
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_select_between(anyelement, text, "any", "any", text)
IS 'the rows whose column lies in a range, found on the device';

CREATE FUNCTION cl_select_between(relation anyelement, column_name text, low text, high text, bounds text DEFAULT '[]')
RETURNS SETOF anyelement
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_select_between(anyelement, text, text, text, text)
IS 'the rows whose column lies in a range, found on the device';

CREATE FUNCTION cl_filter(elements anyarray, op text, operand "any")
RETURNS anyarray
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_filter(anyarray, text, "any")
IS 'the elements whose value passes a comparison, found on the device';

CREATE FUNCTION cl_filter(elements anyarray, op text, operand text)
RETURNS anyarray
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_filter(anyarray, text, text)
IS 'the elements whose value passes a comparison, found on the device';

CREATE FUNCTION cl_filter_between(elements anyarray, low "any", high "any", bounds text DEFAULT '[]')
RETURNS anyarray
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_filter_between(anyarray, "any", "any", text)
IS 'the elements whose value lies in a range, found on the device';

CREATE FUNCTION cl_filter_between(elements anyarray, low text, high text, bounds text DEFAULT '[]')
RETURNS anyarray
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_filter_between(anyarray, text, text, text)
IS 'the elements whose value lies in a range, found on the device';

CREATE FUNCTION cl_positions(elements anyarray, op text, operand "any")
RETURNS integer[]
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_positions(anyarray, text, "any")
IS 'the subscripts of the elements whose value passes a comparison, found on the device';

CREATE FUNCTION cl_positions(elements anyarray, op text, operand text)
RETURNS integer[]
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_positions(anyarray, text, text)
IS 'the subscripts of the elements whose value passes a comparison, found on the device';

CREATE FUNCTION cl_positions_between(elements anyarray, low "any", high "any", bounds text DEFAULT '[]')
RETURNS integer[]
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_positions_between(anyarray, "any", "any", text)
IS 'the subscripts of the elements whose value lies in a range, found on the device';

CREATE FUNCTION cl_positions_between(elements anyarray, low text, high text, bounds text DEFAULT '[]')
RETURNS integer[]
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_positions_between(anyarray, text, text, text)
IS 'the subscripts of the elements whose value lies in a range, found on the device';

CREATE FUNCTION cl_approx_count(relation anyelement, column_name text, op text, operand "any")
RETURNS TABLE (at_least bigint, at_most bigint)
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED ROWS 1;
COMMENT ON FUNCTION cl_approx_count(anyelement, text, text, "any")
IS 'bounds on the number of rows whose column passes a comparison, from the bits on the device alone';

CREATE FUNCTION cl_approx_count(relation anyelement, column_name text, op text, operand text)
RETURNS TABLE (at_least bigint, at_most bigint)
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED ROWS 1;
COMMENT ON FUNCTION cl_approx_count(anyelement, text, text, text)
IS 'bounds on the number of rows whose column passes a comparison, from the bits on the device alone';

CREATE FUNCTION cl_approx_count_between(relation anyelement, column_name text, low "any", high "any", bounds text DEFAULT '[]')
RETURNS TABLE (at_least bigint, at_most bigint)
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED ROWS 1;
COMMENT ON FUNCTION cl_approx_count_between(anyelement, text, "any", "any", text)
IS 'bounds on the number of rows whose column lies in a range, from the bits on the device alone';

CREATE FUNCTION cl_approx_count_between(relation anyelement, column_name text, low text, high text, bounds text DEFAULT '[]')
RETURNS TABLE (at_least bigint, at_most bigint)
AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL RESTRICTED ROWS 1;
COMMENT ON FUNCTION cl_approx_count_between(anyelement, text, text, text, text)
IS 'bounds on the number of rows whose column lies in a range, from the bits on the device alone';

CREATE FUNCTION cl_prewarm(index regclass)
RETURNS bigint
AS 'MODULE_PATHNAME' LANGUAGE c STRICT VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_prewarm(regclass)
IS 'loads an opencl index onto the device; gives the bytes that are resident';

CREATE FUNCTION cl_compact(index regclass)
RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c STRICT VOLATILE PARALLEL UNSAFE;
COMMENT ON FUNCTION cl_compact(regclass)
IS 'seals, merges and shrinks an opencl index';

CREATE FUNCTION cl_index_check(index regclass)
RETURNS void
AS 'MODULE_PATHNAME' LANGUAGE c STRICT VOLATILE PARALLEL RESTRICTED;
COMMENT ON FUNCTION cl_index_check(regclass)
IS 'compares an opencl index with its table, and raises on any difference';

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
