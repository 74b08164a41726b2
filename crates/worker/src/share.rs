//! Divides a device's memory among the contexts of a server that set no limit of their own.
//!
//! Each worker notes its share in a file beside that of its status. The note counts while the worker holds the file's lock.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use opencl_ext_core::format::to_bytes;
use opencl_ext_core::protocol::catalogue::Device;
use opencl_ext_core::protocol::socket::{SHARE_EXTENSION, share_file};

/// The part of `memory` for one more of at most so many `contexts`, where the others have `taken` these. Unless it is the first, it
/// takes half of what is left once each context that may yet come has a minimum.
fn next_share(memory: u64, contexts: u32, taken: &[u64]) -> u64 {
    let (least, to_come) =
        (memory / 4 / u64::from(contexts.max(1)), u64::from(contexts).saturating_sub(taken.len() as u64));
    let spare = memory.saturating_sub(taken.iter().sum::<u64>() + least * to_come);
    if taken.is_empty() { memory } else { least + spare / 2 }
}

/// Takes a share of at most `usual` bytes, for as long as this process lives.
pub fn claim(status: &Path, device: &Device, usual: u64, contexts: u32) -> io::Result<u64> {
    let (folder, note_path, address) =
        (status.parent().unwrap_or(status), share_file(status), (device.platform, device.number));
    let turn = File::create(folder.join("shares.lock"))?;
    turn.lock()?;
    let share_in = |path: &Path| {
        let is_held =
            path.extension()? == SHARE_EXTENSION && File::open(path).ok()?.try_lock_shared().is_err();
        let (its_address, bytes): ((u32, u32), u64) = postcard::from_bytes(&fs::read(path).ok()?).ok()?;
        (is_held && its_address == address && path != note_path).then_some(bytes)
    };
    let taken: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(|entry| share_in(&entry.path())).collect();
    let share =
        usual.min(next_share(device.number_of("CL_DEVICE_GLOBAL_MEM_SIZE").unwrap_or(0), contexts, &taken));
    // The worker that had this place may not have ended yet.
    let _ = fs::remove_file(&note_path);
    let mut note = File::create(note_path)?;
    note.lock().and_then(|()| note.write_all(&to_bytes(&(address, share))))?;
    std::mem::forget(note);
    Ok(share)
}

#[cfg(test)]
mod tests {
    use super::next_share;

    #[test]
    fn the_shares_of_all_contexts_fit_the_device_as_they_come_and_go() {
        const MEMORY: u64 = 80 << 30;
        for contexts in [1, 2, 5, 17, 101] {
            let mut taken = Vec::new();
            for round in 0..20 * contexts as usize {
                if taken.len() == contexts as usize {
                    taken.remove(round * 7 % taken.len());
                }
                let share = next_share(MEMORY, contexts, &taken).min(MEMORY / 2);
                taken.push(share);
                assert!(
                    share >= MEMORY / 4 / u64::from(contexts) && taken.iter().sum::<u64>() <= MEMORY,
                    "{taken:?}"
                );
            }
        }
    }
}
