//! Built programs on disk, so that a new worker compiles nothing that another has.
//!
//! A file is named by a digest of all that decides the binary, and holds a digest of that name and
//! the binary, then the binary. The cache is only an aid: whatever fails here, the program is built.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

/// The variables that tell drivers where to keep their own caches, and the folders that they get.
pub const DRIVER_CACHES: [(&str, &str); 2] = [("POCL_CACHE_DIR", "pocl"), ("CUDA_CACHE_PATH", "nvidia")];
const MAX_BYTES: u64 = 64 << 20;

pub struct Entry {
    directory: PathBuf,
    name: String,
}

impl Entry {
    pub fn new(cache: &Path, key: &[&str]) -> Self {
        let name =
            digest(key.iter().map(|part| part.as_bytes())).iter().map(|byte| format!("{byte:02x}")).collect();
        Self { directory: cache.join("programs"), name }
    }

    pub fn load(&self) -> Option<Vec<u8>> {
        let path = self.directory.join(&self.name);
        let content = fs::read(&path).ok()?;
        let (stored, binary) = content.split_first_chunk::<32>()?;
        // The time of last use decides what is dropped first.
        let _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        (*stored == digest([self.name.as_bytes(), binary])).then(|| binary.to_vec())
    }

    /// Waits until no other process is building this program.
    pub fn lock(&self) -> io::Result<fs::File> {
        let locks = self.directory.with_file_name("locks");
        fs::create_dir_all(&locks)?;
        let file = fs::File::create(locks.join(&self.name))?;
        file.lock().map(|()| file)
    }

    pub fn store(&self, binary: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.directory)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&digest([self.name.as_bytes(), binary]))?;
        file.write_all(binary)?;
        file.persist(self.directory.join(&self.name))?;
        trim(&self.directory, MAX_BYTES)
    }
}

/// Drivers make their files private. A cluster whose group may read it is backed up by a member of that
/// group, so the group gets to read all in the cache if it may read the cache's folder.
pub fn share_with_group(cache: &Path) {
    const GROUP_READS: u32 = 0o050;
    let Ok(allowed) = fs::metadata(cache).map(|folder| folder.mode() & GROUP_READS) else { return };
    let folders = ["programs"].into_iter().chain(DRIVER_CACHES.map(|(_, folder)| folder));
    for entry in folders.flat_map(|folder| WalkDir::new(cache.join(folder))).flatten() {
        if let Some(mode) = entry.metadata().ok().filter(|file| !file.is_symlink()).map(|file| file.mode())
            && let shared = mode | (mode >> 3 & allowed)
            && shared != mode
        {
            let _ = fs::set_permissions(entry.path(), fs::Permissions::from_mode(shared));
        }
    }
}

fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 32] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().into()
}

/// Removes the least recently used files beyond `limit` bytes.
fn trim(directory: &Path, limit: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((std::cmp::Reverse(metadata.modified().ok()?), metadata.len(), entry.path()))
    };
    let mut files: Vec<_> = fs::read_dir(directory)?.flatten().filter_map(describe).collect();
    files.sort();
    let mut total = 0;
    for (_, bytes, path) in files {
        total += bytes;
        if total > limit {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_damaged_or_foreign_file_is_not_loaded() {
        let cache = tempfile::tempdir().unwrap();
        let (entry, other) =
            (Entry::new(cache.path(), &["source", "1.0"]), Entry::new(cache.path(), &["source", "1.1"]));
        entry.store(b"binary").unwrap();
        assert_eq!(entry.load().as_deref(), Some(&b"binary"[..]));
        let path = entry.directory.join(&entry.name);
        fs::copy(&path, other.directory.join(&other.name)).unwrap();
        assert_eq!(other.load(), None);
        let content = fs::read(&path).unwrap();
        fs::write(&path, &content[..content.len() - 1]).unwrap();
        assert_eq!(entry.load(), None);
    }

    #[test]
    fn the_least_recently_used_go_first() {
        let cache = tempfile::tempdir().unwrap();
        let entries = ["a", "b", "c"].map(|key| Entry::new(cache.path(), &[key]));
        for (entry, seconds) in entries.iter().zip(1..) {
            entry.store(&[0; 68]).unwrap();
            let file = fs::File::open(entry.directory.join(&entry.name)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        }
        entries[0].load().unwrap();
        trim(&entries[0].directory, 200).unwrap();
        assert_eq!(entries.map(|entry| entry.load().is_some()), [true, false, true]);
    }
}
