//! Builds the worker, which the library embeds so that the two can never differ in version.

#[path = "crates/worker/identity.rs"]
mod identity;

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    for input in ["crates/core", "crates/worker", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    identity::write(".".as_ref());
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let target = variable("TARGET");
    // OUT_DIR is <target folder>/<profile>/build/<package>/out. One folder beside the profiles serves
    // every profile and feature set; the outer build holds a lock on its own.
    let out = PathBuf::from(variable("OUT_DIR"));
    let folder = out.ancestors().nth(4).expect("OUT_DIR is deep in the target folder").join("worker");
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--package=opencl_ext_worker", "--profile=worker", "--target", &target])
        .arg("--target-dir")
        .arg(&folder)
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "the worker could not be built");
    let built = folder.join(target).join("worker/opencl_ext_worker");
    std::fs::copy(built, out.join("worker")).expect("the worker can be copied");
}
