//! `cl_context`, `cl_programs` and `cl_release_context`.

use crate::client::{self, Context};
use crate::error::Result;
use crate::index::view::take_gone;
use crate::pg::Nullable;
use crate::pg::call::{Call, Sql};

/// Runs `work` if this backend has a context.
fn inspect<T>(work: impl FnOnce(&mut Context) -> Result<T>) -> Option<T> {
    client::with_existing_context(work).unwrap_or_else(|error| error.report("").raise())
}

pub fn context(call: Call) -> Nullable {
    let rows = call.rows();
    let (opened, pid, limit, status) = inspect(|context| {
        context.forget(&take_gone())?;
        Ok((context.opened().clone(), context.worker_pid(), context.memory_limit(), context.status()?))
    })?;
    rows.push(&[
        opened.device.platform.sql(),
        opened.device.number.sql(),
        opened.device.description().sql(),
        pid.sql(),
        opened.created_at.sql(),
        status.kernel_launches.sql(),
        (status.programs.len() as u64).sql(),
        status.bytes_uploaded.sql(),
        status.bytes_resident.sql(),
        status.bytes_allocated.sql(),
        limit.sql(),
    ]);
    None
}

pub fn programs(call: Call) -> Nullable {
    let rows = call.rows();
    for program in inspect(Context::status)?.programs {
        rows.push(&[
            program.name.sql(),
            program.kernels.sql(),
            program.options.sql(),
            program.binary_bytes.sql(),
            (program.build_time.as_secs_f64() * 1e3).sql(),
            program.from_disk.sql(),
            program.uses.sql(),
        ]);
    }
    None
}

pub fn release(_call: Call) -> Nullable {
    client::release().sql()
}
