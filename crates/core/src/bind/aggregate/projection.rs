//! Appends the rows of several parts to one intermediate result, with a column for each of their keys.

use std::rc::Rc;

use super::coding::Coding;
use super::fields::{Field, Fields};
use super::part::Part;
use super::unify::{plain, unify};
use crate::bind::compile::Program;
use crate::bind::tables::Tables;
use crate::bind::term::Term;
use crate::program::Op;
use crate::protocol::workspace::Codes;
use crate::{Error, Result};

pub struct Projection {
    pub codings: Vec<Coding>,
    /// The look-up tables of each part.
    pub tables: Vec<Tables>,
    /// For each column, its field in each segment of each part.
    fields: Vec<Vec<Field>>,
}

impl Projection {
    pub fn new(parts: &[&Part]) -> Result<Self> {
        let mut tables: Vec<_> = parts.iter().map(|part| part.tables.clone()).collect();
        let (mut codings, mut fields) = (Vec::new(), Vec::new());
        for number in 0..parts[0].keys.len() {
            let of_parts =
                parts.iter().zip(&mut tables).map(|(part, tables)| plain(&part.keys[number], tables));
            let of_parts = of_parts.collect::<Result<Vec<_>>>()?;
            let unified = unify(&of_parts.iter().collect::<Vec<_>>(), &mut tables)?;
            let Fields { domain, display, segments, .. } =
                unified.ok_or(Error::TooLarge("a joined column's values have no common numbering"))?;
            let all = |present| segments.iter().all(|field| field.present.as_constant() == Some(present));
            let coding = Coding::new(Rc::clone(&domain), !all(1), display)?;
            codings.push(if all(0) { coding.only_null() } else { coding });
            fields.push(segments);
        }
        Ok(Self { codings, tables, fields })
    }

    /// The program of each segment of a part. It appends rows from position `first` on, to the arrays of each column's
    /// codes and display scales, and reports the rows that have a value which the device does not know.
    pub fn programs(
        &mut self,
        parts: &[&Part],
        part: usize,
        first: u32,
        arrays: &[[Codes; 2]],
    ) -> Result<Vec<Program>> {
        let earlier: usize = parts[..part].iter().map(|part| part.filters.len()).sum();
        let mut programs = Vec::new();
        for (filter, segment) in parts[part].filters.iter().zip(earlier..) {
            crate::interrupt::check();
            let mut writer = Program::filtered(&filter.possible, &filter.recheck, &mut self.tables[part])?;
            writer.sink(Op::Append, &Term::constant(first.into()), 0)?;
            for ((coding, fields), arrays) in self.codings.iter().zip(&self.fields).zip(arrays) {
                let Field { value, display, present } = fields[segment].clone();
                for (term, &array) in [value.plus(coding.nullable.into()), display].into_iter().zip(arrays) {
                    if array.width > 0 {
                        writer.append(&term.binary(Op::Multiply, present.clone()), array)?;
                    }
                }
            }
            programs.push(writer.finish());
        }
        Ok(programs)
    }
}
