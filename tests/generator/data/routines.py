"""The functions and other objects that queries use beside their tables."""

# The SQLSTATE that refuse() raises.
REFUSED = "ZZ123"

ROUTINES = [
    "CREATE TABLE nothing (x int)",
    "CREATE DOMAIN negative AS int CONSTRAINT below_zero CHECK (VALUE < 0)",
    f"""CREATE FUNCTION refuse(bigint) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN
  RAISE 'refused: größe' USING ERRCODE = '{REFUSED}', DETAIL = 'A detail.', HINT = 'A hint.', SCHEMA = 'a schema',
    TABLE = 'a table', COLUMN = 'a column', DATATYPE = 'a type', CONSTRAINT = 'a constraint';
END $$""",
    # Only its result, which is a set, tells this function from one that the planner may take for a constant.
    """CREATE FUNCTION one_and_two() RETURNS SETOF int IMMUTABLE LEAKPROOF ROWS 2 LANGUAGE plpgsql AS $$ BEGIN
  RETURN NEXT 1; RETURN NEXT 2;
END $$""",
    # The planner inlines the next three, and cannot inline the others.
    "CREATE FUNCTION spelling(anyelement) RETURNS text STABLE LANGUAGE sql AS 'SELECT $1::text'",
    """CREATE FUNCTION net_price(numeric, numeric) RETURNS numeric IMMUTABLE PARALLEL SAFE LANGUAGE sql
  RETURN round($1 * (1 - $2 / 100), 2)""",
    "CREATE FUNCTION local_hour(timestamptz) RETURNS text STABLE LANGUAGE sql RETURN to_char($1, 'HH24')",
    "GRANT SELECT ON nothing TO PUBLIC",
    "CREATE FUNCTION looked_up(bigint) RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) + $1 % 5 FROM nothing'",
    """CREATE FUNCTION inverse(numeric) RETURNS numeric IMMUTABLE LANGUAGE sql
  AS 'SELECT 100 / x FROM (SELECT $1) s (x)'""",
    """CREATE FUNCTION decimals(numeric) RETURNS int IMMUTABLE STRICT LANGUAGE plpgsql AS $$ BEGIN
  RETURN scale($1);
END $$""",
    """CREATE FUNCTION tier(numeric) RETURNS text IMMUTABLE STRICT PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
  RETURN CASE WHEN $1 > 100 THEN 'high' WHEN $1 > 0 THEN 'a' WHEN $1 < 0 THEN 'b' END;
END $$""",
    """CREATE FUNCTION or_none(anyelement) RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN
  RETURN coalesce($1::text, 'none');
END $$""",
    """CREATE FUNCTION path_of(text, text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
  RETURN concat_ws('/', left($1, 2), left($2, 1));
END $$""",
    # Returns its first argument, unless that has the spelling in the second.
    """CREATE FUNCTION checked(anyelement, text) RETURNS anyelement STABLE PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
  IF $1::text COLLATE "C" = $2 THEN
    RAISE invalid_parameter_value USING MESSAGE = 'not allowed: ' || $2;
  END IF;
  RETURN $1;
END $$""",
    # Revokes EXECUTE on one of the functions, operators and aggregates in a query, which it finds in a view's tree.
    """CREATE FUNCTION revoke_one(query text, choice int, spared regproc[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  called oid[];
BEGIN
  EXECUTE format('CREATE VIEW parsed AS SELECT FROM (%s) q', query);
  SELECT array_agg(DISTINCT field[1]::oid) INTO called
  FROM pg_rewrite, regexp_matches(ev_action::text, ':(?:funcid|opfuncid|aggfnoid) ([0-9]+)', 'g') field
  WHERE ev_class = 'parsed'::regclass AND field[1]::oid <> ALL (spared::oid[]);
  IF called IS NOT NULL THEN
    EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', called[1 + choice % cardinality(called)]::regprocedure);
  END IF;
END $$""",
]
