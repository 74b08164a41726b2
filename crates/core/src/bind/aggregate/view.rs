//! A *view* selects some keys and aggregates of a part. It is a smaller aggregation over the same bound rows.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::domain::Domain;
use super::fields::{Field, Fields};
use super::part::Part;
use crate::bind::term::Term;
use crate::program::Op;
use crate::value::MAX_SCALE;

/// The numbers are those of the part's keys and aggregates.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub keys: Vec<usize>,
    /// The keys whose equal numbers are different groups if they are represented differently, as 1.0 and 1.00 are.
    pub by_representation: Vec<usize>,
    pub aggregates: Vec<usize>,
    pub estimated_groups: u64,
    /// As in [`crate::plan::Aggregation`].
    pub completes: bool,
}

impl Part {
    pub fn view(&self, view: &View) -> Self {
        let keys = view.keys.iter().map(|&key| self.keys[key].clone());
        Self {
            tables: self.tables.clone(),
            filters: self.filters.clone(),
            keys: keys
                .chain(view.by_representation.iter().map(|&key| representation_key(&self.keys[key])))
                .collect(),
            aggregates: view.aggregates.iter().map(|&number| self.aggregates[number].clone()).collect(),
            rows: self.rows,
            estimated_groups: view.estimated_groups,
            estimated_rows: self.estimated_rows,
            completes: view.completes,
        }
    }
}

/// A further key that tells the representations of a number apart.
fn representation_key(key: &Fields) -> Fields {
    let (min, count, term): (u8, u128, fn(&Field) -> Term) = match key.display {
        _ if !key.domain.is_canonical() => (0, key.domain.len(), |field| field.value.clone()),
        Some(display) => (display, 1, |_| Term::constant(0)),
        None => (0, u128::from(MAX_SCALE) + 1, |field| field.display.clone()),
    };
    let field = |field: &Field| Field {
        value: term(field).binary(Op::Multiply, field.present.clone()),
        display: Term::constant(0),
        present: Term::constant(1),
    };
    Fields {
        domain: Rc::new(Domain::Numbers { min: min.into(), step: 1, count, scale: 0 }),
        display: Some(0),
        segments: key.segments.iter().map(field).collect(),
        internable: None,
    }
}
