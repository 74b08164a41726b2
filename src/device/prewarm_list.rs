//! The list of the indexes that the shared contexts serve, which `opencl.autoprewarm` loads again after a restart.
//!
//! Each index has a file in the cache folder. The file is named by the index's database and OID, and holds the value of
//! `opencl.device`.

use std::fs;
use std::path::PathBuf;

use pgrx::pg_sys::Oid;

use crate::pg::storage::relation::{Relation, database, file_of};
use crate::settings;

pub(super) fn folder() -> PathBuf {
    settings::cache_directory().join("resident")
}

pub(super) fn file(database: Oid, index: Oid) -> PathBuf {
    folder().join(format!("{}-{}", database.to_u32(), index.to_u32()))
}

pub(super) fn forget_if_dropped(index: Oid) {
    file_of(index).is_none().then(|| fs::remove_file(file(database(), index)));
}

pub(super) fn remember(index: Relation) {
    if settings::AUTOPREWARM.get() && !index.is_temporary() {
        let file = file(database(), index.oid());
        if !file.exists() {
            let _ = fs::create_dir_all(folder()).and_then(|()| fs::write(file, settings::device()));
        }
    }
}
