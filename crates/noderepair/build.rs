//! Packs the static binary's relocations, which are otherwise 1.6 MiB that every start reads into memory.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let has = |name, word| std::env::var(name).is_ok_and(|it| it.contains(word));
    // Needs glibc 2.36, which a static binary takes along from the machine that builds it.
    if has("CARGO_CFG_TARGET_OS", "linux") && has("CARGO_CFG_TARGET_FEATURE", "crt-static") {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
