//! Has the device search and mark large dictionaries, so that PostgreSQL evaluates few of their entries.

use opencl_ext_core::bind::{Binder, Runs};
use opencl_ext_core::protocol::{Failure, Sink};
use opencl_ext_core::strings::Chain;

use crate::device::{Device, Morsel};
use crate::error::{Error, Result};
use crate::index::segment::Source;

/// The first strings of so many runs take at most 64 MB.
const RUNS_AT_ONCE: usize = 1 << 13;

/// Gives whether there was anything to search for.
pub(super) fn search(device: &mut Device, binder: &mut Binder, sources: &[Source]) -> Result<bool> {
    let (searches, store) = (binder.searches(), sources.first().and_then(|source| source.store));
    for search in &searches {
        let searched = match (&search.patterns, &search.strings) {
            (Some(patterns), _) => device.match_entries(&search.links, patterns, store, |link, found| {
                binder.matched(search, link, found)
            }),
            (_, Some(strings)) => device
                .locate_all(&search.links, strings, store, |link, found| binder.located(search, link, found)),
            _ => Ok(()),
        };
        // The host goes through the dictionaries that are left.
        if !matches!(searched, Err(Error::Device(Failure::Full))) {
            searched?;
        }
    }
    Ok(!searches.is_empty())
}

pub(super) fn mark(
    device: &mut Device,
    binder: &mut Binder,
    columns: &[usize],
    sources: &[Source],
) -> Result<()> {
    for &column in columns {
        for marking in binder.markings(column, device.inline_bytes())? {
            let morsels = marking.programs.iter().map(|(position, program)| Morsel {
                source: sources[*position],
                program,
                excluded: None,
            });
            device.run(&morsels.collect::<Vec<_>>(), &binder.tables, &Sink::inline(marking.table.clone()))?;
            binder.marked(&marking, device.groups(&marking.table));
        }
    }
    Ok(())
}

pub(super) fn find_runs(device: &mut Device, binder: &mut Binder, sources: &[Source]) -> Result<()> {
    let store = sources.first().and_then(|source| source.store);
    for wanted in binder.wanted_runs() {
        let mut find = || {
            let Some(starts) =
                device.run_starts(wanted.link, (wanted.delimited.fields, wanted.most), store)?
            else {
                return Ok(None);
            };
            let (chain, mut runs) = (Chain::new(std::iter::once(wanted.link)), Runs::new());
            for keys in starts.chunks(RUNS_AT_ONCE) {
                binder.evaluate_runs(&wanted, (keys, &device.decode_ids(&chain, keys, store)?), &mut runs)?;
            }
            Ok(Some(runs))
        };
        let runs = match find() {
            Err(Error::Device(Failure::Full)) => None,
            runs => runs?,
        };
        binder.add_runs(&wanted, runs)?;
    }
    Ok(())
}

/// Streams the dictionaries that do not fit on the device, where PostgreSQL would otherwise match much of them.
pub(super) fn stream(device: &mut Device, binder: &mut Binder, sources: &[Source]) -> Result<()> {
    for search in binder.searches() {
        let Some(patterns) = &search.patterns else { continue };
        for (link, position) in binder.worth_streaming(&search) {
            match device.match_streamed((sources[position], search.column, &search.links[link]), patterns) {
                Err(Error::Device(Failure::Full)) => {}
                found => found?.into_iter().for_each(|found| binder.matched(&search, link, found)),
            }
        }
    }
    Ok(())
}
