//! Generated files match the types. `just generate` rewrites them.

mod reference;

use std::{fs, path::Path};

use noderepair_api::Reason;

fn read(file: &str) -> String {
    fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../..")
            .join(file),
    )
    .unwrap_or_default()
}

fn is_current(file: &str, expected: &str) -> bool {
    if std::env::var_os("NODEREPAIR_REGENERATE").is_some() {
        return fs::write(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("../..")
                .join(file),
            expected,
        )
        .is_ok();
    }
    read(file) == expected
}

#[test]
fn the_committed_crds_match_the_types() {
    for (file, crd) in noderepair_api::crds() {
        let expected = noderepair_api::render_crd(&crd).unwrap();
        assert!(
            is_current(&format!("crds/{file}"), &expected),
            "crds/{file} has drifted: run `just generate`"
        );
    }
}

#[test]
fn the_field_reference_matches_the_types() {
    assert!(
        is_current("docs/reference.md", &reference::render()),
        "docs/reference.md has drifted: run `just generate`"
    );
}

#[test]
fn the_manual_explains_every_reason() {
    let page = read("docs/reasons.md");
    let missing: Vec<_> = Reason::ALL
        .iter()
        .filter(|reason| !page.contains(&format!("`{reason}`")))
        .collect();
    assert!(missing.is_empty(), "docs/reasons.md lacks {missing:?}");
    for reason in Reason::ALL.iter().filter(|it| it.may_pass()) {
        let row = format!("| `{reason}` | {} |", reason.deadline().after);
        assert!(page.contains(&row), "docs/reasons.md lacks the row {row}");
    }
}
