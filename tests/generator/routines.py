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
