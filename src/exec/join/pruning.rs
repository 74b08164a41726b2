//! A *pruning* is a key filter on its way down a tree, together with the column that it applies to at that point.

use std::rc::Rc;

use opencl_ext_core::plan::{Condition, KeyFilter};
use opencl_ext_core::strings::Chain;
use opencl_ext_core::value::Class;

use super::relation::FilterId;
use crate::device::Block;
use crate::index::segment::Segment;

/// Says that a consumer drops the rows whose value in a column is not among some keys.
#[derive(Clone)]
pub(super) struct Pruning {
    pub column: usize,
    pub keys: KeyFilter,
    /// The chain whose ids the keys are, unless they are numbers.
    chain: Option<Rc<Chain>>,
    _bits: Option<Rc<Block>>,
    pub exact: Option<Exact>,
}

/// What is known of a filter that has the numbers of some rows, and no others.
#[derive(Clone, Copy)]
pub(super) struct Exact {
    pub id: FilterId,
    /// Whether each of the rows has a key of its own.
    pub is_unique: bool,
}

impl Pruning {
    /// Makes a pruning of column 0. It keeps the block `bits` alive, which holds the filter's bitmap.
    pub fn new(keys: KeyFilter, chain: Option<Rc<Chain>>, bits: Option<Rc<Block>>) -> Self {
        Self { column: 0, keys, chain, _bits: bits, exact: None }
    }

    /// Applies the same filter to another column.
    pub fn of(&self, column: usize) -> Self {
        Self { column, ..self.clone() }
    }

    /// The condition on a column of this class, whose strings may be numbered in a chain. `None` if its keys are others.
    pub fn condition(&self, class: Class, chain: Option<&Rc<Chain>>) -> Option<Condition> {
        let is_alike = match &self.chain {
            Some(filter_chain) => chain.is_some_and(|chain| chain.is_same(filter_chain)),
            None => !class.is_opaque(),
        };
        is_alike.then_some(Condition::Among { column: self.column, keys: self.keys })
    }

    /// Whether that condition leaves no row of these segments whose number the filter lacks.
    pub fn decides(&self, class: Class, segments: &[Rc<Segment>]) -> bool {
        !class.is_opaque()
            && self.chain.is_none()
            && segments.iter().all(|segment| self.keys.decides(&segment.header.columns[self.column]))
    }
}
