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
]
