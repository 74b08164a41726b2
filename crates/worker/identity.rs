//! Shared by the build scripts of the worker and of the library, which must agree on what the worker is.

use std::fs;
use std::path::Path;

/// All that decides how a worker behaves, from the workspace's root.
const SOURCES: [&str; 3] = ["crates/core/src", "crates/worker/kernels", "crates/worker/src"];

/// Writes a digest of the worker's sources to `$OUT_DIR/identity`, as a Rust literal.
pub fn write(root: &Path) {
    let mut digest = crc32fast::Hasher::new();
    for source in SOURCES.map(|source| root.join(source)) {
        println!("cargo::rerun-if-changed={}", source.display());
        add(&source, &mut digest);
    }
    let out = std::env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("identity"), digest.finalize().to_string()).expect("OUT_DIR is writable");
}

fn add(path: &Path, digest: &mut crc32fast::Hasher) {
    if let Ok(entries) = fs::read_dir(path) {
        let mut paths: Vec<_> = entries.map(|entry| entry.expect("sources can be listed").path()).collect();
        paths.sort();
        paths.iter().for_each(|path| add(path, digest));
    } else if path.extension().is_some_and(|extension| extension == "rs" || extension == "cl") {
        digest.update(&fs::read(path).expect("a source can be read"));
    }
}
