//! Tells the sandbox whether it is a release build. Debug assertions are off in every profile.

fn main() {
    let profile = std::env::var("PROFILE").unwrap_or_default();
    println!("cargo::rustc-check-cfg=cfg(release)");
    if profile == "release" {
        println!("cargo::rustc-cfg=release");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
