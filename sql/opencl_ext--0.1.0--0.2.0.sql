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
