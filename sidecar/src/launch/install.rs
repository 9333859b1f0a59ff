//! `install`: copies the launcher to a volume with its own loader and C library, so that it runs in any image.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;

/// Relative to the prefix that holds `bin`. `build.rs` and `images/assemble.sh` use the same folder.
const LIBRARIES: &str = "lib/weir";

#[derive(clap::Args)]
pub struct InstallArgs {
    /// The folder that gets `bin` and `lib`
    #[arg(long, env = "WEIR_PREFIX", value_name = "DIR")]
    prefix: PathBuf,
}

pub fn run(args: &InstallArgs) -> anyhow::Result<()> {
    let program = std::env::current_exe()?;
    let libraries = program.with_file_name("..").join(LIBRARIES);
    let entries = fs::read_dir(&libraries).with_context(|| format!("cannot list {}", libraries.display()))?;
    fs::create_dir_all(args.prefix.join("bin"))?;
    fs::create_dir_all(args.prefix.join(LIBRARIES))?;
    fs::copy(&program, args.prefix.join("bin/weir-sidecar"))?;
    for entry in entries {
        let entry = entry?;
        fs::copy(entry.path(), args.prefix.join(LIBRARIES).join(entry.file_name()))?;
    }
    Ok(())
}
