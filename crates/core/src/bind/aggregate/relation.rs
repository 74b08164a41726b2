//! An intermediate result, presented as one long segment.

use std::rc::Rc;

use super::coding::Coding;
use super::domain::Domain;
use crate::Result;
use crate::bind::segment::Segment;
use crate::format::column::{Column, Display, Meaning};
use crate::format::dictionary::Dictionary;
use crate::format::segment::Header;
use crate::format::span::Span;
use crate::ranges::Ranges;

/// All rows of an intermediate result. The `start` of a span is twice its column's position, plus 1 for the array of
/// display scales.
#[derive(Clone)]
pub struct RelationSegment {
    header: Rc<Header>,
    codings: Vec<Coding>,
}

impl RelationSegment {
    pub fn new(rows: u32, codings: Vec<Coding>) -> Self {
        // A column counts as having keys if it has fewer NULLs than rows.
        let rows = rows.max(2);
        let column = |(coding, position): (&Coding, u32)| {
            let ((min, step, scale), span) = (coding.grid(), |start| Span { start, len: 0 });
            let meaning = match *coding.domain {
                Domain::Numbers { .. } => Meaning::Numbers {
                    scale,
                    display: coding.display.map_or(Display::PerRow(span(2 * position + 1)), Display::Uniform),
                },
                _ => {
                    let entries =
                        coding.strings().map_or(coding.domain.len() as u32, |strings| strings.len() as u32);
                    Meaning::Dictionary { entries, dictionary: Span::default(), packed: None }
                }
            };
            let nulls = if coding.is_null() { rows } else { coding.nullable.into() };
            let (max, width) = (coding.key(coding.last), coding.width());
            Column { meaning, min, max, step, nulls, unknowns: 0, width, codes: span(2 * position) }
        };
        let columns = codings.iter().zip(0..).map(column).collect();
        Self {
            header: Rc::new(Header { rows, first_block: 0, last_block: 0, tids: Span::default(), columns }),
            codings,
        }
    }
}

impl Segment for RelationSegment {
    fn header(&self) -> &Header {
        &self.header
    }

    fn dictionary(&self, column: usize) -> Result<Rc<Dictionary>> {
        Ok(Rc::new(self.codings[column].strings().expect("ids are decoded before they are read").clone()))
    }

    fn coding(&self, column: usize) -> Option<&Coding> {
        Some(&self.codings[column])
    }

    fn clusters(&self, column: usize) -> Result<Rc<Ranges>> {
        let Column { min, max, .. } = self.header.columns[column];
        Ok(Rc::new(Ranges::between(min.into(), max.into())))
    }
}
