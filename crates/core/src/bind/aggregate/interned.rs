//! Keys whose strings the device numbers, so that the host never sees their dictionaries.

use std::rc::Rc;

use super::domain::Domain;
use super::fields::Fields;
use super::internable::Internable;
use crate::bind::tables::Tables;
use crate::bind::term::{Chunk, Term};
use crate::strings::{Chain, Derived, Link};

/// Numbers the parts' strings in one chain. `None` if the device cannot.
pub(super) fn interned(parts: &[&Fields], tables: &mut [Tables]) -> Option<Fields> {
    // A part of an intermediate result has its ids already, and so settles the chain. One without values needs none.
    let all: Vec<_> = parts.iter().filter_map(|fields| fields.internable.as_ref()).collect();
    let numbered = parts.iter().filter(|fields| fields.internable.is_none() && !fields.is_null());
    let numbered = numbered.map(|fields| fields.domain.chain()).collect::<Option<Vec<_>>>()?;
    let chain = match (numbered.first(), &all[..]) {
        (Some(&chain), _) => chain.clone(),
        (_, []) => parts.iter().find_map(|fields| fields.domain.chain())?.clone(),
        (_, [first, rest @ ..]) if rest.iter().all(|part| Rc::ptr_eq(&part.chain, &first.chain)) => {
            first.chain.clone()
        }
        _ => Rc::new(Chain::new(all.iter().flat_map(|part| part.chain.links.iter().copied()))),
    };
    let is_linked = |part: &&Internable| numbered.is_empty() || part.chain.is_same(&chain);
    (all.iter().all(|part| part.room.holds(&chain) && is_linked(part))
        && numbered.iter().all(|other| other.is_same(&chain)))
    .then_some(())?;
    let others = || all.iter().filter_map(|part| part.otherwise.as_ref());
    let id = |(link, key): (Link, u32)| {
        Some(chain.first_id(chain.position(link.segment, link.column.codes)?) + key)
    };
    let id = others().filter_map(|otherwise| id(otherwise.first?)).min();
    let domain = Domain::Interned(
        chain.clone(),
        others().next().filter(|_| id.is_none()).map(|other| other.bytes.clone()),
    );
    let id = Term::constant(id.map_or(domain.len() as i64 - 1, i64::from));
    let mut segments = Vec::new();
    for (fields, tables) in parts.iter().zip(tables) {
        let Some(part) = &fields.internable else {
            segments.extend(fields.segments.iter().cloned());
            continue;
        };
        let derived = Derived::Ids(tables.add_chain(&chain));
        for (number, (field, link)) in fields.segments.iter().zip(&part.links).enumerate() {
            let (mut field, value) = (field.clone(), Term::codes(Chunk::derived(link.column.codes, derived)));
            field.value = match &part.otherwise {
                Some(otherwise) => otherwise.flags[number].clone().choose(value, id.clone()),
                None => value,
            };
            segments.push(field);
        }
    }
    Some(Fields { domain: Rc::new(domain), display: Some(0), segments, internable: None })
}

/// For each segment of the parts whose key has been interned in `chain`, the rank of each row's string and whether
/// the segment is sealed. `None` if the key has a string of its own. With `tail`, the tail's ranks are in that chain.
pub(super) fn ranks(
    parts: &[&Fields],
    chain: &Rc<Chain>,
    tail: Option<&Rc<Chain>>,
    tables: &mut [Tables],
) -> Option<Vec<(Term, bool)>> {
    let mut ranks = Vec::new();
    for (fields, tables) in parts.iter().zip(tables) {
        for link in &fields.internable.as_ref().filter(|part| part.otherwise.is_none())?.links {
            let derived =
                Derived::Ranks(tables.add_chain(tail.filter(|_| !link.is_sealed()).unwrap_or(chain)));
            ranks.push((Term::codes(Chunk::derived(link.column.codes, derived)), link.is_sealed()));
        }
    }
    Some(ranks)
}
