//! Checks and launches the kernels of `kernels/strings.cl`.

use std::ptr;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use opencl_ext_core::format::dictionary;
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::protocol::strings::{Derivation, MAX_BYTES, Strings, Task};
use opencl_ext_core::protocol::{ALIGNMENT, Failure, Form};
use opencl_ext_core::strings::{ANY_BYTE, ANY_RUN, Chain, MAX_PATTERNS, MAX_TOKENS, Patterns};
use opencl3::kernel::Kernel;
use opencl3::types::cl_mem;

use crate::arena::SLABS;
use crate::commands::{Commands, Scratch};
use crate::device::Device;
use crate::driver::{During, Result};
use crate::kernels::Numbering;
use crate::launch::{Placed, require, slab_number};
use crate::shape::Weight;

/// This much is read along with the size of the decoded strings, which spares a few of them a second read.
const EARLY_BYTES: usize = 32 << 10;
/// A work-item of a GPU looks for so many entries, of which only the first needs a whole binary search.
const MERGED_ENTRIES: u32 = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Dictionary {
    address: u64,
    slab: u32,
    entries: u32,
    bytes: u32,
    first: u32,
}

/// The most bytes of entries that a dictionary of `len` bytes has room for.
fn entry_bytes(entries: u32, len: u32) -> Result<u32> {
    let bytes = u64::from(len).checked_sub(dictionary::Dictionary::device_len(entries, 0));
    let bytes = bytes.filter(|&bytes| entries <= MAX_ROWS && bytes % 8 == 0 && bytes < 1 << 31);
    bytes.map(|bytes| bytes as u32).ok_or_else(|| Failure::Refused("a dictionary is impossible".into()))
}

/// The patterns as the kernel reads them.
fn tokens_of(patterns: &Patterns) -> Result<Vec<u16>> {
    let is_sound = |tokens: &Vec<u16>| {
        tokens.len() <= MAX_TOKENS && tokens.windows(2).all(|pair| pair[0] != ANY_RUN || pair[1] < ANY_BYTE)
    };
    let sound = patterns.tokens.len() <= MAX_PATTERNS && patterns.tokens.iter().all(is_sound);
    require(sound, "a pattern is impossible")?;
    Ok(patterns
        .tokens
        .iter()
        .flat_map(|tokens| [&[tokens.len() as u16], &tokens[..], &[ANY_BYTE; 2]].concat())
        .collect())
}

struct Kernels {
    matches: Kernel,
    runs: Kernel,
    locate: Kernel,
    decode: Kernel,
    entries: Kernel,
    rows: Kernel,
}

pub struct Searcher {
    kernels: Kernels,
    work: Scratch,
    input: Scratch,
    out: Scratch,
}

/// The buffers that all these kernels take.
struct Arguments {
    slabs: Vec<cl_mem>,
    work: cl_mem,
    input: cl_mem,
    out: cl_mem,
}

impl Arguments {
    /// Launches a kernel over `count` elements, of which a work-item takes at least `least`.
    ///
    /// # Safety
    /// `numbers` are the kernel's own arguments, and with them it stays within the buffers.
    unsafe fn launch(
        &self,
        (device, commands): (&Device, &mut Commands),
        kernel: &Kernel,
        (count, least): (u32, u32),
        numbers: &[u32],
    ) -> Result<()> {
        let (grid, share) = device.shape.spread(count.into(), least, Weight::Unknown);
        let slabs = self.slabs.iter().copied().chain(std::iter::repeat(ptr::null_mut())).take(SLABS);
        // SAFETY: the caller's promise.
        unsafe {
            for (buffer, at) in slabs.chain([self.work, self.input, self.out]).zip(0..) {
                kernel.set_arg(at, &buffer).during("clSetKernelArg")?;
            }
            for (number, at) in [count, share].iter().chain(numbers).zip(SLABS as u32 + 3..) {
                kernel.set_arg(at, number).during("clSetKernelArg")?;
            }
            commands.launch(kernel, grid)
        }
    }
}

impl Searcher {
    pub fn new(device: &Device) -> Result<Self> {
        let kernel = |name| Kernel::create(&device.program, name).during("clCreateKernel");
        let kernels = Kernels {
            matches: kernel("match_entries")?,
            runs: kernel("mark_runs")?,
            locate: kernel("locate_strings")?,
            decode: kernel("decode_ids")?,
            entries: kernel("number_entries")?,
            rows: kernel("number_rows")?,
        };
        let (work, input, out) = Default::default();
        Ok(Self { kernels, work, input, out })
    }

    pub fn scratch_bytes(&self) -> usize {
        self.work.bytes() + self.input.bytes() + self.out.bytes()
    }

    pub fn shrink(&mut self, bytes: usize) {
        [&mut self.work, &mut self.input, &mut self.out]
            .into_iter()
            .for_each(|scratch| scratch.shrink(bytes));
    }

    /// `chunks` are the request's dictionaries and then, for a derivation, its codes and its target. All commands
    /// have ended when it returns. It gives the kernels' time.
    pub fn run(
        &mut self,
        (device, commands): (&Device, &mut Commands),
        request: &Strings,
        chunks: &[Placed],
        bulk: &mut [u8],
    ) -> Result<Duration> {
        let ran = self.try_run((device, commands), request, chunks, bulk);
        ran.and_then(|()| commands.check()).or_else(|error| commands.settle().and(Err(error)))
    }

    fn try_run(
        &mut self,
        (device, commands): (&Device, &mut Commands),
        request: &Strings,
        chunks: &[Placed],
        bulk: &mut [u8],
    ) -> Result<()> {
        let (mut slabs, mut dictionaries, mut total) = (Vec::new(), Vec::new(), 0u64);
        // Each dictionary's bitmap starts on a word.
        let alignment = if let Task::Match { .. } | Task::Runs(_) = request.task { 64 } else { 1 };
        for (&(_, entries), chunk) in request.dictionaries.iter().zip(chunks) {
            let (slab, bytes) =
                (slab_number(&mut slabs, chunk.buffer)?.into(), entry_bytes(entries, chunk.len)?);
            dictionaries.push(Dictionary {
                address: chunk.offset,
                slab,
                entries,
                bytes,
                first: total as u32,
            });
            total += u64::from(entries).next_multiple_of(alignment);
        }
        require(
            !dictionaries.is_empty() && total <= Chain::MAX_ENTRIES,
            "there are too many or too few dictionaries",
        )?;
        let (count, mut tokens) = (dictionaries.len(), Vec::new());
        let (input_bytes, out_bytes) = match &request.task {
            Task::Match { patterns, part, parts } => {
                require(part < parts, "a part is impossible")?;
                tokens = tokens_of(patterns)?;
                (0, total as usize / 8)
            }
            Task::Runs(_) => (0, total as usize / 8),
            &Task::Locate { strings, len } => (len as usize, 4 * strings as usize * count),
            &Task::Decode { ids, capacity } => {
                (4 * ids as usize, 8 * (1 + ids as usize) + (capacity as usize).next_multiple_of(8))
            }
            Task::Derive(derivation) => {
                let entries =
                    dictionaries.get(derivation.dictionary as usize).map_or(0, |found| found.entries);
                let slab = slab_number(&mut slabs, chunks[count].buffer)?.into();
                dictionaries.push(Dictionary { address: chunks[count].offset, slab, ..Dictionary::zeroed() });
                (0, 4 * entries as usize + derivation.target.len as usize)
            }
        };
        require(input_bytes <= MAX_BYTES && (1..=MAX_BYTES).contains(&out_bytes), "a batch is too large")?;
        let work = [bytemuck::cast_slice::<_, u8>(&dictionaries), bytemuck::cast_slice(&tokens)].concat();
        let arguments = Arguments {
            slabs,
            work: commands.send(device, &mut self.work, &work)?,
            input: if input_bytes > 0 {
                commands.send(device, &mut self.input, &bulk[..input_bytes])?
            } else {
                ptr::null_mut()
            },
            out: self.out.reserve(device, out_bytes.next_multiple_of(ALIGNMENT as usize))?,
        };
        let (out, count, kernels) = (arguments.out, count as u32, &self.kernels);
        match request.task {
            Task::Match { patterns: Patterns { ref tokens, all, folds }, part, parts } => {
                commands.clear(out, out_bytes.next_multiple_of(ALIGNMENT as usize) as u64)?;
                let [from, to] =
                    [part, part + 1].map(|part| (total * u64::from(part) / u64::from(parts)) as u32);
                let numbers = [from, count, tokens.len() as u32, all.into(), folds.into()];
                // SAFETY: `out` has a bit for each element, and the patterns have been checked.
                unsafe { arguments.launch((device, commands), &kernels.matches, (to - from, 1), &numbers)? };
                commands.read(out, 0, &mut bulk[..out_bytes])
            }
            Task::Runs(fields) => {
                commands.clear(out, out_bytes.next_multiple_of(ALIGNMENT as usize) as u64)?;
                let numbers = [count, fields.delimiter.into(), fields.count];
                // SAFETY: `out` has a bit for each element.
                unsafe { arguments.launch((device, commands), &kernels.runs, (total as u32, 1), &numbers)? };
                commands.read(out, 0, &mut bulk[..out_bytes])
            }
            Task::Locate { strings, len } => {
                let numbers = [strings, entry_bytes(strings, len)?];
                // SAFETY: `out` has a key for each element, and `input` is as long as the numbers say.
                unsafe {
                    arguments.launch((device, commands), &kernels.locate, (strings * count, 1), &numbers)?
                };
                commands.read(out, 0, &mut bulk[..out_bytes])
            }
            Task::Decode { ids, capacity } => {
                commands.clear(out, 8)?;
                // SAFETY: the kernel checks each id, and the room for each string.
                unsafe {
                    arguments.launch((device, commands), &kernels.decode, (ids, 1), &[count, capacity])?
                };
                let early = out_bytes.min(EARLY_BYTES);
                commands.read(out, 0, &mut bulk[..early])?;
                let decoded: u32 = bytemuck::pod_read_unaligned(&bulk[..4]);
                let end = 8 * (1 + ids as usize) + if decoded <= capacity { decoded as usize } else { 0 };
                if early < end { commands.read(out, early, &mut bulk[early..end]) } else { Ok(()) }
            }
            Task::Derive(ref derivation) => self.derive(
                (device, commands),
                derivation,
                &arguments,
                (&dictionaries, &chunks[count as usize + 1]),
            ),
        }
    }

    /// The last of `dictionaries` is the address of the codes.
    fn derive(
        &self,
        (device, commands): (&Device, &mut Commands),
        &Derivation { target, dictionary, searched, codes, width, first_code, min, step, .. }: &Derivation,
        arguments: &Arguments,
        (dictionaries, placed): (&[Dictionary], &Placed),
    ) -> Result<()> {
        let (count, rows) = (dictionaries.len() as u32 - 1, target.len / 4);
        let numbering = match target.form {
            Form::Lengths { characters: false } => Numbering::Bytes,
            Form::Lengths { characters: true } => Numbering::Characters,
            Form::Ids(_) => Numbering::Ids,
            Form::Ranks(_) => Numbering::Ranks,
            Form::Stored | Form::Entries | Form::Hidden(_) => {
                return Err(Failure::Refused("such a chunk is not derived".into()));
            }
        };
        let sound = dictionary < count
            && searched <= count
            && (1..=MAX_ROWS).contains(&rows)
            && matches!(width, 1 | 2 | 4 | 8)
            && codes.len >= rows * u32::from(width);
        require(sound, "a derivation is impossible")?;
        let entries = dictionaries[dictionary as usize].entries;
        // SAFETY: `out` has a number for each entry and then for each row, and the codes have that many rows.
        unsafe {
            let numbers = [dictionary, searched, numbering as u32];
            arguments.launch(
                (device, commands),
                &self.kernels.entries,
                (entries, MERGED_ENTRIES),
                &numbers,
            )?;
            let numbers = [count, width.into(), first_code, min, step, entries, entries];
            arguments.launch((device, commands), &self.kernels.rows, (rows, 1), &numbers)?;
        }
        commands.copy(
            (arguments.out, 4 * entries as usize),
            (placed.buffer, placed.offset as usize),
            4 * rows as usize,
        )
    }
}
