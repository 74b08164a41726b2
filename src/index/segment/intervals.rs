//! Format 1 keeps intervals in a dictionary, while queries take them as numbers. A segment's header describes
//! such a column as numbers that lie past the end of its blob, and they are computed whenever they are read.

use std::rc::Rc;

use opencl_ext_core::Result;
use opencl_ext_core::format::column::{Column, Meaning};
use opencl_ext_core::format::recoding::Recoding;
use opencl_ext_core::format::segment::Header;
use opencl_ext_core::format::span::Span;

use super::{Segment, Source};
use crate::index::relation::Index;
use crate::types::{Type, interval_value};

impl Index<'_> {
    /// Makes a segment ready for queries.
    pub(in crate::index) fn with_intervals_as_numbers(&self, segment: Segment) -> Result<Rc<Segment>> {
        let mut segment = Rc::new(segment);
        let (rows, mut start) = (segment.header.rows, segment.whole().len);
        for number in (0..self.types.len()).filter(|&number| self.types[number] == Type::Interval) {
            let (source, stored) = (self.source(&segment), segment.header.columns[number]);
            if let Meaning::Dictionary { .. } = stored.meaning {
                let codes = || source.read(segment.chunk(stored.codes));
                let column = source.recoding(&stored)?.column(rows, start, codes)?;
                start += column.stored_bytes() as u32;
                let segment = Rc::get_mut(&mut segment).expect("it is not shared yet");
                segment.header.columns[number] = column;
                segment.recoded.push((number, stored));
            }
        }
        Ok(segment)
    }
}

impl Segment {
    /// A column as it is stored.
    pub fn stored_column(&self, number: usize) -> &Column {
        let recoded = self.recoded.iter().find(|(recoded, _)| *recoded == number);
        recoded.map_or(&self.header.columns[number], |(_, stored)| stored)
    }

    /// The header that describes its blob.
    pub fn stored_header(&self) -> Header {
        let columns = (0..self.header.columns.len()).map(|number| *self.stored_column(number)).collect();
        Header { columns, ..self.header }
    }
}

impl Source<'_> {
    fn recoding(&self, stored: &Column) -> Result<Rc<Recoding>> {
        let make = || {
            let dictionary = self.read(self.segment.chunk(stored.dictionary()))?;
            Recoding::new(*stored, self.segment.header.rows, &dictionary, interval_value)
        };
        self.cached(self.segment.chunk(stored.codes), make, Recoding::memory)
    }

    /// Computes a span that lies past the end of the blob.
    pub(super) fn compute(&self, span: Span, into: &mut [u8]) -> Result<()> {
        let Header { rows, ref columns, .. } = self.segment.header;
        for (number, stored) in &self.segment.recoded {
            let holds = |(_, part): &(usize, Span)| part.range().contains(&span.range().start);
            if let Some((chunk, part)) = columns[*number].chunks().enumerate().find(holds) {
                let scaled = |bytes: u32| bytes / (part.len / rows) * u32::from(stored.width);
                let codes = Span {
                    start: stored.codes.start + scaled(span.start - part.start),
                    len: scaled(span.len),
                };
                return self.recoding(stored)?.translate(chunk, &self.read(self.segment.chunk(codes))?, into);
            }
        }
        Ok(())
    }
}
