//! Estimates the bytes that a column would take in an index, from the planner's statistics.

use opencl_ext_core::value::Value;

use crate::nodes::cost::SEGMENT_ROWS;
use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::{IndexInfo, Rel};
use crate::plan::operators::type_of;
use crate::types::Type;

/// A dictionary leaves out the prefix that an entry shares with the one before it.
const KEPT_OF_ENTRY: f64 = 0.8;

pub fn of_index(index: IndexInfo) -> f64 {
    index.pages() * f64::from(pgrx::pg_sys::BLCKSZ) / index.rows().max(1.0)
}

fn code_bytes(codes: f64) -> f64 {
    [1.0, 2.0, 4.0].into_iter().find(|&bytes| codes < 256f64.powf(bytes)).unwrap_or(8.0)
}

pub fn bytes_per_row(table: Rel, column: Node) -> f64 {
    let column_type = type_of(column).expect("an index can hold it");
    let width = table.average_width(column);
    if column_type.is_opaque() {
        let rows = table.tuples().clamp(1.0, SEGMENT_ROWS);
        let values = table.distinct_values(column).0;
        let entries = values * (1.0 - (-rows / values).exp());
        return code_bytes(entries) + entries * width * KEPT_OF_ENTRY / rows;
    }
    codes(table, column, column_type).map_or(width, code_bytes).min(8.0)
}

/// How many codes the range of a column's sampled values takes.
fn codes(table: Rel, column: Node, column_type: Type) -> Option<f64> {
    let mut numbers = Vec::new();
    table.each_sampled_value(column, |datum| {
        // SAFETY: the value is one of the column's.
        if let Value::Number(number) = unsafe { column_type.value(&datum) } {
            numbers.push(number);
        }
    });
    let scale = numbers.iter().map(|number| number.scale).max()?;
    let key = |number: &opencl_ext_core::value::Number| {
        i128::from(number.key).checked_mul(10i128.checked_pow((scale - number.scale).into())?)
    };
    let keys: Vec<_> = numbers.iter().map(key).collect::<Option<_>>()?;
    let least = *keys.iter().min()?;
    let distances = keys.iter().map(|key| key.abs_diff(least));
    let step = distances.clone().fold(0, |mut a, mut b| {
        while b > 0 {
            (a, b) = (b, a % b);
        }
        a
    });
    Some((distances.max()? / step.max(1)) as f64)
}

pub fn narrowest_column(table: Rel) -> Option<Node> {
    let attributes = table.with_table(|relation| relation.attributes());
    let columns = attributes.iter().map(|attribute| attribute.var(table.number()));
    let sizes = columns
        .filter(|&column| type_of(column).is_some())
        .map(|column| (bytes_per_row(table, column), column));
    sizes.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, column)| column)
}
