//! The controllers stay apart, and the docs show the table that the code follows.

use std::fs;
use std::path::{Path, PathBuf};

use noderepair_lifecycle::stages::{Case, Row, TABLE};

const CONTROLLERS: [&str; 6] = ["health", "nodeset", "repair", "drain", "machine", "cleanup"];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A library that depended on a controller would pass it on, so only the binary may.
#[test]
fn no_controller_or_library_depends_on_a_controller() {
    let mut checked = Vec::new();
    for folder in fs::read_dir(root().join("crates"))
        .unwrap()
        .map(Result::unwrap)
    {
        let name = folder.file_name().into_string().unwrap();
        if ["noderepair", "dev"].contains(&name.as_str()) {
            continue;
        }
        let manifest = fs::read_to_string(folder.path().join("Cargo.toml")).unwrap();
        for other in CONTROLLERS.into_iter().filter(|it| *it != name) {
            assert!(
                !manifest.contains(&format!("noderepair-{other}")),
                "{name} depends on {other}"
            );
        }
        checked.push(name);
    }
    assert!(
        CONTROLLERS
            .iter()
            .all(|it| checked.contains(&(*it).to_owned()))
    );
}

fn line(row: &Row) -> String {
    let case = match row.case {
        Case::Usual => "",
        Case::Unreachable => ", of an unreachable node",
        Case::DeadEtcdMember => ", of a dead etcd member",
        Case::GroupDeletes => ", with Magnum or Heat",
    };
    let stages: Vec<_> = row.stages.iter().map(|it| it.name()).collect();
    let launch = row
        .launch_after
        .map(|it| format!(" (the launch begins after {})", it.name()));
    format!(
        "| {}{case} | {}{} |\n",
        row.step,
        stages.join(" → "),
        launch.unwrap_or_default()
    )
}

#[test]
fn the_architecture_page_shows_the_table_of_stages() {
    let table: String = TABLE.iter().map(line).collect();
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    assert!(
        page.contains(&table),
        "docs/architecture.md must have these rows:\n{table}"
    );
}
