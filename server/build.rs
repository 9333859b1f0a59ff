//! Compiles the binding to llama.cpp's `common` library, and tells the program where llama.cpp's shared libraries are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const BINDING: &str = "src/llama/chat.cpp";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed={BINDING}");
    let source = llama_source()?;
    let headers = ["common", "include", "ggml/include", "vendor"].map(|folder| source.join(folder));
    let mut build = cc::Build::new();
    for folder in headers {
        // As system headers, whose warnings are not Weir's.
        build.flag("-isystem").flag(folder);
    }
    build.cpp(true).std("c++17").opt_level(1).warnings_into_errors(true).file(BINDING).try_compile("weir-chat")?;

    // With `every-cpu`.
    if let Ok(backends) = std::env::var("DEP_LLAMA_BACKENDS_DIR") {
        // Where an image has them, and where they were built. An old-style tag serves the libraries' own needs too.
        let folders = format!("$ORIGIN/../lib/weir-server:{backends}/../lib:{backends}/../lib64");
        println!("cargo::rustc-link-arg=-Wl,--disable-new-dtags,-rpath,{folders}");
    }
    Ok(())
}

/// llama-cpp-sys-2 installs no header of `common`, but CMake has noted where they are.
fn llama_source() -> Result<PathBuf> {
    let cache = std::fs::read_to_string(Path::new(&std::env::var("DEP_LLAMA_ROOT")?).join("build/CMakeCache.txt"))?;
    let folder = cache.lines().find_map(|line| line.strip_prefix("CMAKE_HOME_DIRECTORY:INTERNAL="));
    Ok(folder.context("CMake's cache does not name llama.cpp's source")?.into())
}
