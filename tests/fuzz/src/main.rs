//! Runs the target that `WEIR_FUZZ_TARGET` names under libFuzzer. `scripts/fuzz.sh` builds and starts it.
#![no_main]

use std::sync::LazyLock;

use weir_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("WEIR_FUZZ_TARGET").unwrap_or_default();
    TARGETS.into_iter().find(|target| target.name == wanted).expect("WEIR_FUZZ_TARGET names no target")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (TARGET.check)(input);
});
