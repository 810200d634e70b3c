//! Builds the `tune` program for the wheel, since maturin builds either a library or a program.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("..").canonicalize()?;
    let (out, profile, target) =
        (PathBuf::from(env::var("OUT_DIR")?), env::var("PROFILE")?, env::var("TARGET")?);
    // The cargo that runs this holds the lock on its own folder.
    let folder = if out.starts_with(root.join("target")) { out.join("target") } else { root.join("target") };
    let other_target = (target != env::var("HOST")?).then_some(target);

    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["build", "--locked", "--bin", "tune", "--target-dir"]).arg(&folder).current_dir(&root);
    cargo.args((profile == "release").then_some("--release"));
    cargo.args(other_target.iter().map(|target| format!("--target={target}")));
    // These are for the extension, or for clippy.
    for name in ["CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_TARGET"] {
        cargo.env_remove(name);
    }
    if !cargo.status()?.success() {
        return Err("the tune program did not build".into());
    }

    fs::copy(folder.join(other_target.unwrap_or_default()).join(profile).join("tune"), out.join("tune"))?;
    for input in ["src", "search_spaces", "build.rs", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    Ok(())
}
