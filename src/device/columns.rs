//! The columns of an index that a query reads, and their chunks.

use opencl_ext_core::bind::{HOST_ENTRIES, link_of};
use opencl_ext_core::plan::{Tree, Use, Uses};
use opencl_ext_core::protocol::Chunk;
use opencl_ext_core::strings::Link;
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::dictionaries::large_dictionary;
use super::residence::held;
use crate::index::Index;
use crate::index::segment::Source;
use crate::index::view::View;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct IndexColumns {
    pub index: u32,
    /// `None` stands for all, with their dictionaries.
    columns: Option<Vec<Wanted>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Wanted {
    column: usize,
    has_dictionary: bool,
    /// Whether its strings get ids or ranks.
    is_numbered: bool,
}

impl IndexColumns {
    pub fn all(index: Oid) -> Self {
        Self { index: index.to_u32(), columns: None }
    }

    /// The columns that a tree of operators reads, whose source is that index.
    pub fn of(index: u32, tree: &Tree) -> Self {
        let (pipeline, mut uses, mut columns) = (tree.pipeline(), Uses::default(), Vec::<Wanted>::new());
        uses.condition(&pipeline.condition());
        uses.sink(pipeline.sink);
        for (column, purpose) in uses.0 {
            let position = columns.iter().position(|known| known.column == column).unwrap_or_else(|| {
                columns.push(Wanted { column, has_dictionary: false, is_numbered: false });
                columns.len() - 1
            });
            columns[position].has_dictionary |= !matches!(purpose, Use::Codes | Use::Paired);
            columns[position].is_numbered |= matches!(purpose, Use::Key | Use::Order(_));
        }
        Self { index, columns: Some(columns) }
    }

    fn wanted(&self, index: &Index) -> Vec<Wanted> {
        let all = || {
            (0..index.types.len()).map(|column| Wanted { column, has_dictionary: true, is_numbered: false })
        };
        let mut wanted = self.columns.clone().unwrap_or_else(|| all().collect());
        // The OID may be another index's by now.
        wanted.retain(|wanted| wanted.column < index.types.len());
        wanted
    }

    /// The codes and masks of each segment, and then the dictionaries that the device searches.
    pub fn chunks<'a>(&self, index: &'a Index, view: &'a View) -> Vec<(Chunk, Source<'a>)> {
        let (wanted, bits, mut chunks) = (self.wanted(index), index.device_bits(), Vec::new());
        for source in index.sources(view) {
            let spans =
                wanted.iter().flat_map(|wanted| source.segment.header.columns[wanted.column].chunks());
            let of_columns = spans.map(|span| held(source.segment, span, |column| bits[column]).chunk);
            chunks.extend(of_columns.chain(source.segment.mask()).map(|chunk| (chunk, source)));
        }
        for source in index.sources(view) {
            let searched = wanted.iter().filter(|wanted| wanted.has_dictionary);
            chunks.extend(
                searched.filter_map(|wanted| Some((large_dictionary(source, wanted.column)?, source))),
            );
        }
        chunks
    }

    /// The dictionaries of each column whose strings the device is likely to number.
    pub fn chains(&self, index: &Index, view: &View) -> Vec<Vec<Link>> {
        let links = |wanted: Wanted| {
            index.sources(view).filter_map(|source| link_of(&source, wanted.column)).collect()
        };
        let chains = self.wanted(index).into_iter().filter(|wanted| wanted.is_numbered).map(links);
        chains
            .filter(|links: &Vec<Link>| links.iter().any(|link| link.column.entries() > HOST_ENTRIES))
            .collect()
    }
}
