//! `cl_workers`.

use std::io;
use std::time::Duration;

use opencl_ext_core::protocol::WorkerStatus;

use crate::error::Error;
use crate::live;
use crate::pg::Nullable;
use crate::pg::executor::privileges;
use crate::pg::fmgr::call::{Call, Sql};
use crate::pg::storage::relation::database_name;
use crate::runtime_dir::{self, Activity, Lag};

type Row = [Nullable; 13];

fn listed<T>(outcome: io::Result<Vec<T>>) -> Vec<T> {
    outcome
        .unwrap_or_else(|error| Error::Worker(format!("list could not be read: {error}")).report("").raise())
}

fn device_worker(worker: WorkerStatus) -> Row {
    let (usage, mut row) = (worker.usage, Row::default());
    row[..2].copy_from_slice(&[worker.pid.sql(), worker.mode.name().sql()]);
    if privileges::may_watch(worker.owner.map(|owner| owner.role.into())) {
        row[2..10].copy_from_slice(&[
            worker.device.sql(),
            worker.clients.sql(),
            usage.bytes_resident.sql(),
            usage.bytes_allocated.sql(),
            usage.kernel_launches.sql(),
            usage.cache_hits.sql(),
            usage.evictions.sql(),
            worker.owner.map(|owner| owner.pid).sql(),
        ]);
    }
    row
}

fn helper(Activity { pid, database, sealing }: Activity) -> Row {
    let mut row = Row::default();
    row[..2].copy_from_slice(&[pid.sql(), if sealing.is_some() { "sealer" } else { "follower" }.sql()]);
    if privileges::may_watch(None) {
        row[10] = database_name(database.into()).sql();
        if let Some(Lag { bytes, since }) = sealing.or_else(|| live::lag(database.into())) {
            let time = if bytes == 0 { Duration::ZERO } else { since.elapsed().unwrap_or_default() };
            row[11..].copy_from_slice(&[bytes.sql(), (time.as_secs_f64() * 1e3).sql()]);
        }
    }
    row
}

/// Returns the first `width` fields of each row. Release 0.1 has declared 10.
pub fn workers(call: Call, width: usize) -> Nullable {
    let rows = call.rows();
    let devices = listed(runtime_dir::workers()).into_iter().map(device_worker);
    let helpers = listed(runtime_dir::announcements()).into_iter().map(helper);
    // SAFETY: the values have the types that `install.sql` declares.
    devices.chain(helpers).for_each(|row| unsafe { rows.push(&row[..width]) });
    None
}
