//! Clears a table of groups and reads a finished one, with the kernels of `kernels/gather.cl`.

use std::ptr;

use opencl_ext_core::protocol::buffers::{Find, Gather, MAX_BATCH_BYTES, RECORDS_AT, Searched, Slots};
use opencl_ext_core::protocol::{ALIGNMENT, Reply};
use opencl3::kernel::Kernel;
use opencl3::types::cl_mem;

use crate::commands::{Commands, Scratch};
use crate::device::Device;
use crate::driver::{During, Result};
use crate::launch::{HashTable, check_groups, check_set, require};
use crate::shape::Weight;

/// This much is read along with the count of records, which spares a small result a second read.
const EARLY_BYTES: usize = 32 << 10;

pub struct Gatherer {
    gather: Kernel,
    find: Kernel,
    clear: Kernel,
    input: Scratch,
    out: Scratch,
}

/// # Safety
/// The kernel takes these buffers, and then these numbers from argument `first_number` on.
unsafe fn set_arguments(
    kernel: &Kernel,
    buffers: [cl_mem; 3],
    first_number: u32,
    numbers: &[u32],
) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        buffers
            .iter()
            .zip(0..)
            .try_for_each(|(buffer, at)| kernel.set_arg(at, buffer))
            .during("clSetKernelArg")?;
        numbers.iter().zip(first_number..).try_for_each(|(number, at)| kernel.set_arg(at, number))
    }
    .during("clSetKernelArg")
}

impl Gatherer {
    pub fn new(device: &Device) -> Result<Self> {
        let kernel = |name| Kernel::create(&device.program, name).during("clCreateKernel");
        let (input, out) = Default::default();
        Ok(Self {
            gather: kernel("gather")?,
            find: kernel("find_keys")?,
            clear: kernel("clear")?,
            input,
            out,
        })
    }

    pub fn scratch_bytes(&self) -> usize {
        self.input.bytes() + self.out.bytes()
    }

    pub fn free_scratch(&mut self) {
        (self.input, self.out) = Default::default();
    }

    pub fn shrink(&mut self, bytes: usize) {
        self.input.shrink(bytes);
        self.out.shrink(bytes);
    }

    /// Fills the first `bytes` of a buffer with zeros, and the rest of their last [`ALIGNMENT`].
    ///
    /// # Safety
    /// The buffer has those bytes.
    pub unsafe fn clear(
        &mut self,
        device: &Device,
        commands: &mut Commands,
        buffer: cl_mem,
        bytes: u64,
    ) -> Result<()> {
        let vectors = bytes.next_multiple_of(ALIGNMENT) / 16;
        let (grid, share) = device.shape.spread(vectors, 1, Weight::Light);
        // SAFETY: the arguments have the kernel's types, and the caller's promise.
        unsafe {
            let set = self.clear.set_arg(0, &buffer).and(self.clear.set_arg(1, &vectors));
            set.and(self.clear.set_arg(2, &share)).during("clSetKernelArg")?;
            commands.launch(&self.clear, grid)
        }
    }

    /// `table` is the request's buffer, and `room` its size.
    pub fn gather(
        &mut self,
        (device, commands): (&Device, &mut Commands),
        request: &Gather,
        (table, room): (cl_mem, u64),
        bulk: &mut [u8],
    ) -> Result<Reply> {
        let groups = &request.table;
        check_groups(groups, room)?;
        let (record_bytes, capacity) = (groups.record_words() * 8, request.capacity);
        let out_bytes = RECORDS_AT + capacity as usize * record_bytes;
        require(
            !groups.cells.is_empty() && out_bytes <= RECORDS_AT + MAX_BATCH_BYTES,
            "a batch is too large",
        )?;
        let (list, first, count) = match request.slots {
            Slots::Range { first, count } => {
                require(
                    first.checked_add(count).is_some_and(|end| end <= groups.slots),
                    "there are no such slots",
                )?;
                (ptr::null_mut(), first, count)
            }
            Slots::Listed(count) => {
                require((1..=capacity).contains(&count), "a batch is too large")?;
                (commands.send(device, &mut self.input, &bulk[..count as usize * 4])?, 0, count)
            }
        };
        let out = self.out.reserve(device, out_bytes)?;
        commands.clear(out, RECORDS_AT as u64)?;
        let (grid, share) = device.shape.spread(count.into(), 1, Weight::Light);
        let sizes = [groups.slots, groups.slot_words() as u32, groups.record_words() as u32];
        let numbers = [&sizes[..], &[first, count, capacity, request.removes.into(), share]].concat();
        // SAFETY: the arguments have the kernel's types. It checks each slot and the room for each record.
        unsafe {
            set_arguments(&self.gather, [table, list, out], 3, &numbers)?;
            commands.launch(&self.gather, grid)?;
        }
        let early = out_bytes.min(EARLY_BYTES);
        commands.read(out, 0, &mut bulk[..early])?;
        let kernel_time = commands.check()?;
        let records: u32 = bytemuck::pod_read_unaligned(&bulk[..4]);
        let end = RECORDS_AT + records.min(capacity) as usize * record_bytes;
        if early < end {
            commands.read(out, early, &mut bulk[early..end])?;
        }
        Ok(Reply::Gathered { records, kernel_time })
    }

    pub fn find(
        &mut self,
        (device, commands): (&Device, &mut Commands),
        request: &Find,
        (buffer, room): (cl_mem, u64),
        bulk: &mut [u8],
    ) -> Result<Reply> {
        let table = match &request.table {
            Searched::Groups(groups) => check_groups(groups, room).map(|()| HashTable::of_groups(groups, 0)),
            Searched::Set(set, start) => {
                check_set(set, room.saturating_sub(*start)).map(|()| HashTable::of_set(set, *start))
            }
        }?;
        let count = request.keys as usize;
        let key_bytes = count * table.key_words as usize * 4;
        require((1..=MAX_BATCH_BYTES).contains(&key_bytes), "a batch is too large")?;
        let (keys, out) = (
            commands.send(device, &mut self.input, &bulk[..key_bytes])?,
            self.out.reserve(device, count * 4)?,
        );
        let (grid, share) = device.shape.spread(request.keys.into(), 1, Weight::Light);
        // SAFETY: the arguments have the kernel's types, and the table lies within its buffer.
        unsafe {
            set_arguments(&self.find, [buffer, keys, out], 4, &[request.keys, share])?;
            self.find.set_arg(3, &table).during("clSetKernelArg")?;
            commands.launch(&self.find, grid)?;
        }
        commands.read(out, 0, &mut bulk[..count * 4])?;
        commands.check().map(|_| Reply::Done)
    }
}
