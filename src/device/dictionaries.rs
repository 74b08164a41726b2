//! Names the chunks that hold a column's dictionary and the numbers derived from it.

use opencl_ext_core::bind::{self, FEW_ENTRIES, Tables};
use opencl_ext_core::protocol::{Chunk, Form};
use opencl_ext_core::strings::{Derived, Link};

use crate::index::segment::Source;

pub(super) fn dictionaries_of(links: &[Link]) -> Vec<(Chunk, u32)> {
    links.iter().map(|link| (link.entries(), link.column.entries())).collect()
}

pub(super) fn link_of(source: Source, codes_start: u32) -> Link {
    let header = &source.segment.header;
    let column = *header
        .columns
        .iter()
        .find(|column| column.codes.start == codes_start)
        .expect("the chunk is of a column");
    Link { segment: source.segment.id(), origin: source.segment.origin(), rows: header.rows, column }
}

/// A column's dictionary as a device holds it, if it is so large that queries search it there.
pub fn large_dictionary(source: Source, column: usize) -> Option<Chunk> {
    let column = &source.segment.header.columns[column];
    (u64::from(column.entries()) > FEW_ENTRIES).then(|| link_of(source, column.codes.start).entries())
}

/// The chunk that a program's input is, unless it is stored.
pub(super) fn derived_chunk(source: Source, input: bind::Chunk, tables: &Tables) -> Option<Chunk> {
    let (derived, link) = (input.derived?, link_of(source, input.span.start));
    Some(link.derived(derived_form(derived, &link, tables)))
}

pub(super) fn derived_form(derived: Derived, link: &Link, tables: &Tables) -> Form {
    match derived {
        Derived::Lengths { characters } => Form::Lengths { characters },
        Derived::Ids(chain) => {
            let chain = &tables.chains[chain];
            Form::Ids(
                chain.name(
                    chain.position(link.segment, link.column.codes).expect("a segment is in its chain"),
                ),
            )
        }
        Derived::Ranks(chain) => Form::Ranks(tables.chains[chain].name(tables.chains[chain].ranked)),
    }
}

/// The chain that the ids or ranks of a column belong to, and how many of its dictionaries they depend on.
pub(super) fn searched_for(target: Chunk, target_link: &Link, tables: &Tables) -> Option<(usize, usize)> {
    tables.chains.iter().enumerate().find_map(|(number, chain)| {
        let (count, name) = match target.form {
            Form::Ids(name) => (chain.position(target_link.segment, target_link.column.codes)?, name),
            Form::Ranks(name) => (chain.ranked, name),
            _ => return None,
        };
        (chain.name(count) == name).then_some((number, count))
    })
}
