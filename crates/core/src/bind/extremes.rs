//! Binds GREATEST and LEAST.

use super::binder::Binder;
use super::formula::Formula;
use super::scalar::Bound;
use super::term::Term;
use crate::Result;
use crate::program::Op;

impl Binder<'_> {
    /// See [`crate::plan::Scalar::Extreme`].
    pub(super) fn extreme(&mut self, greatest: bool, left: Bound, right: Bound) -> Result<Bound> {
        if left.float || right.float {
            let key = self.extreme(greatest, left.into_key(), right.into_key())?;
            return Ok(Bound { term: key.term.unary(Op::Reflect), float: true, ..key });
        }
        let (a, b) = left.aligned(right);
        let turned = |term: Term| if greatest { term } else { term.complement() };
        let mut rank = |side: &Bound| -> Result<Term> {
            let present = side.present.to_term(&mut self.tables)?;
            Ok(present.choose(turned(side.term.clone()), Term::constant(i64::MIN)))
        };
        let (x, y) = (rank(&a)?, rank(&b)?);
        let mut display = a.display.clone();
        if a.display != b.display {
            let beats = Formula::Term(y.clone().binary(Op::Greater, x.clone()));
            display =
                a.present.clone().negated().or(beats).to_term(&mut self.tables)?.choose(b.display, display);
        }
        let (mut low, mut high) = (a.low.min(b.low), a.high.max(b.high));
        for (present, ends) in [(&a.present, (a.low, a.high)), (&b.present, (b.low, b.high))] {
            if *present == Formula::Constant(true) {
                (low, high) = if greatest { (low.max(ends.0), high) } else { (low, high.min(ends.1)) };
            }
        }
        let (present, recheck) = (a.present.or(b.present), a.recheck.or(b.recheck));
        Ok(Bound { term: turned(x.binary(Op::Greatest, y)), low, high, display, present, recheck, ..a })
    }
}
