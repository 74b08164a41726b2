//! Binds the components of a number that an aggregate sums separately, such as its high and low limbs.

use super::scalar::Bound;
use super::tables::Tables;
use super::term::Term;
use crate::Result;
use crate::plan::LIMB;
use crate::program::Op;

impl Bound {
    /// See [`crate::plan::Scalar::Limb`].
    pub fn limb(self, high: bool) -> Self {
        match (self.low.abs().max(self.high.abs()) < LIMB.into(), high) {
            (true, false) => self,
            (true, true) => Self { term: Term::constant(0), low: 0, high: 0, ..self },
            (false, _) => self.divided(if high { Op::Divide } else { Op::Remainder }, Self::integer(LIMB)),
        }
    }

    /// See [`crate::plan::Scalar::ByDisplay`].
    pub fn by_display(self, list: &[i8], tables: &mut Tables) -> Result<Self> {
        let known = self.display.as_constant().and_then(|display| list.get(display as usize));
        let chosen = match known {
            Some(&number) => Self::integer(number.into()),
            None => {
                let offsets: Vec<_> = list.iter().map(|&number| number.abs_diff(i8::MIN).into()).collect();
                let term = tables.map(self.display, &offsets)?.plus(i8::MIN.into());
                Self { term, low: i8::MIN.into(), high: i8::MAX.into(), ..Self::integer(0) }
            }
        };
        Ok(Self { present: self.present, recheck: self.recheck, ..chosen })
    }
}
