//! The components of a number that the device sums separately, where an aggregate needs more than a plain sum: the days
//! and months of an interval, or the partial products of a square.

use opencl_ext_core::plan::{Operator, Scalar};
use serde::{Deserialize, Serialize};

use super::spans::Span;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Component {
    Whole,
    /// The product of two limbs of an exact number, each of which is the high one or the low one.
    Product([bool; 2]),
    /// The days of an interval, with 30 for each month.
    Days,
    Months,
}

impl Component {
    pub fn of(self, number: Scalar) -> Scalar {
        let span = |scalar| Span { scalar, is_difference: false };
        match self {
            Self::Whole => number,
            Self::Product(limbs) => {
                let [left, right] = limbs.map(|high| Scalar::Limb { number: Box::new(number.clone()), high });
                left.combined(Operator::Multiply, right)
            }
            Self::Days => span(number).days(),
            Self::Months => span(number).months(),
        }
    }
}
