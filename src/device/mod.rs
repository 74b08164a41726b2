//! Transport and residency: runs bound programs on the device, and decides what the device holds.

mod alternative;
pub mod autoprewarm;
mod blocks;
mod buffers;
mod columns;
mod counters;
pub mod crowd;
mod dictionaries;
mod handle;
mod launch;
pub mod loader;
mod morsel;
mod patterns;
mod prewarm_list;
mod readiness;
mod recent;
pub mod residence;
mod run;
mod runs;
mod strings;
mod upload;
mod workspace;

use opencl_ext_core::protocol::{Mode, Reply, Request};

pub use alternative::Alternative;
pub use blocks::{Block, padded};
pub use buffers::{BufferMorsel, EachBatch, Stored};
pub use columns::IndexColumns;
pub use counters::{Actual, Counters};
pub use dictionaries::large_dictionary;
pub use handle::{Device, Shelved};
pub use morsel::Morsel;
pub use run::Outcome;
pub use upload::Loaded;

use self::handle::owner;
use crate::client::{self, Context, WaitLimit};
use crate::error::{Error, Result};
use crate::index::view::take_gone;
use crate::pg::storage::relation::{database, file_of};

/// Runs `work` on the device. A query without an `alternative` waits for it, however long that takes.
pub fn with_device<T>(
    alternative: Option<&Alternative>,
    counters: &mut Counters,
    work: impl FnOnce(&mut Device) -> Result<T>,
) -> Result<T> {
    let wait_limit = alternative.map_or(WaitLimit::Unlimited, Alternative::wait_limit);
    let unopened = alternative.filter(|_| !client::is_open());
    let for_context =
        unopened.map_or(Ok(wait_limit), |other_way| other_way.wait_limit_for_context(wait_limit))?;
    let (mut work, mut has_waited) = (Some(work), unopened.is_some());
    // Gives nothing if no context is ready in time. The work has then not run.
    let mut attempt = |for_context, wait_limit| {
        let outcome = client::with_context(alternative.is_some(), for_context, |context| {
            let mut device = Device {
                alternative: alternative.map(|other_way| (other_way, wait_limit)),
                ..Device::new(context, counters)
            };
            let result = work.take().expect("it has not run")(&mut device);
            has_waited |= device.awaits_columns;
            // After a failure the worker frees the buffers by itself, once it sees that the query has left.
            let result = result.and_then(|result| device.release().map(|()| result));
            // This comes after the work, because reading an index is what discovers the blobs that are gone.
            result.and_then(|result| release_gone(context).map(|()| result))
        });
        (work.is_none() || !matches!(outcome, Err(Error::Cold))).then_some(outcome)
    };
    let mut outcome = attempt(for_context, wait_limit);
    if outcome.is_none() && alternative.map_or(Ok(false), Alternative::is_one_too_many)? {
        outcome = crowd::queue(|| attempt(WaitLimit::Crowded, WaitLimit::Crowded));
    }
    let outcome = outcome.unwrap_or(Err(Error::Cold));
    match (alternative, &outcome) {
        (Some(alternative), Ok(_)) if has_waited => alternative.note_wait(),
        (Some(alternative), Err(Error::Cold | Error::Building)) => {
            alternative.note_fallback();
            work.is_some().then(|| loader::want((alternative.columns)(), Vec::new(), alternative.penalty));
        }
        _ => {}
    }
    outcome
}

/// Has the device drop what no index has any more.
pub fn release_gone(context: &mut Context) -> Result<()> {
    let (blobs, invalidated) = take_gone();
    context.forget(&blobs)?;
    // A shared worker also holds indexes that only backends now gone have read.
    if context.opened().mode == Mode::Shared && (context.take_newness() || invalidated) {
        let Reply::Owners(mut owners) = context.call(&Request::Owners { database: database().to_u32() })?
        else {
            return Err(client::unexpected());
        };
        owners.retain(|known| {
            file_of(known.index.into()).is_none_or(|file| owner(known.index.into(), file) != *known)
        });
        if !owners.is_empty() {
            context.call(&Request::Disown { owners })?;
        }
    }
    Ok(())
}
