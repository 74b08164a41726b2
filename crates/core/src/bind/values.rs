//! Binds a look-up whose result goes on into arithmetic or an aggregate.

use std::rc::Rc;

use super::binder::Binder;
use super::images::Images;
use super::known::{Part, Values};
use super::scalar::Bound;
use super::segment::Segment;
use super::term::Term;
use crate::plan::Lookup;
use crate::program::Op;
use crate::value::{Class, Number};
use crate::{Error, Result};

impl Binder<'_> {
    pub(super) fn looked_up(&mut self, lookup: Lookup, segment: &dyn Segment) -> Result<Bound> {
        let (image, recheck) =
            (self.image(lookup, segment)?, self.with_image(lookup, Images::UNKNOWN, segment)?);
        let present = self.with_image(lookup, Images::NULL, segment)?.negated();
        let (count, known) = (self.known(lookup).images.len(), self.known(lookup).values.clone());
        let values = match known.filter(|values| values.count == count) {
            Some(values) => values,
            None => self.image_values(lookup)?,
        };
        self.known(lookup).values = Some(values.clone());
        let [low, high, display] = values.parts.each_ref().map(|part| match *part {
            Part::Constant(bits) => Term::constant(bits.into()),
            Part::Table(table) => image.clone().lookup(Op::Map, table),
        });
        Ok(Bound {
            term: low.binary(Op::Add, high.times(1 << 32)).plus(values.low),
            float: lookup.class != Class::Exact,
            computed: false,
            low: values.low.into(),
            high: values.high.into(),
            scale: values.scale,
            display,
            present,
            recheck,
        })
    }

    fn image_values(&mut self, lookup: Lookup) -> Result<Rc<Values>> {
        const TOO_WIDE: Error = Error::TooLarge("an expression's results differ too much in scale");
        let numbers: Vec<_> = self.known(lookup).images.numbers().collect();
        let scale = numbers.iter().flatten().map(|number| number.scale).max().unwrap_or(0);
        let bits = |number: Number| match lookup.class {
            Class::Float32 => Ok((f64::from(number.to_f32()).to_bits() as i64, 0)),
            Class::Float64 => Ok((number.to_f64().to_bits() as i64, 0)),
            Class::Exact | Class::Opaque => Ok((number.key_at(scale).ok_or(TOO_WIDE)?, number.display)),
        };
        // An image that is no number is never read, and repeats one that is.
        let filler = numbers.iter().flatten().next().copied().unwrap_or(Number::integer(0));
        let all = numbers.iter().map(|number| bits(number.unwrap_or(filler))).collect::<Result<Vec<_>>>()?;
        let (low, high) =
            all.iter().fold((i64::MAX, i64::MIN), |(low, high), image| (low.min(image.0), high.max(image.0)));
        let mut part = |of: fn(u64, u8) -> u32| {
            let parts: Vec<_> = all.iter().map(|&(bits, display)| of(bits.abs_diff(low), display)).collect();
            if parts.iter().all(|&bits| bits == parts[0]) {
                Ok(Part::Constant(parts[0]))
            } else {
                self.tables.add_numbers(&parts).map(Part::Table)
            }
        };
        let parts = [
            part(|offset, _| offset as u32)?,
            part(|offset, _| (offset >> 32) as u32)?,
            part(|_, display| display.into())?,
        ];
        Ok(Rc::new(Values { count: all.len(), low, high, scale, parts }))
    }
}
