//! The options of a pipeline that are known only at execution: its limit, and whether EXPLAIN ANALYZE measures it.

/// With a larger limit, sorting all rows is quicker.
pub const MAX_TOP_N_ROWS: u64 = 1 << 20;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// How many rows a top-N wants.
    pub limit: Option<u64>,
    /// Whether EXPLAIN ANALYZE wants the rows of each operator.
    pub analyzes: bool,
}
