fn main() {
    // In the engine's image the program runs on the C library that `install` copied beside it. An old-style
    // RPATH outranks the image's LD_LIBRARY_PATH, and also covers what NVML loads.
    println!("cargo::rustc-link-arg-bins=-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib/weir");
    println!("cargo::rerun-if-changed=build.rs");
}
