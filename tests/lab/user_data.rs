//! Stands in for cloud-init. It knows `write_files` and `runcmd`, and refuses anything else.

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CloudConfig {
    write_files: Vec<File>,
    runcmd: Vec<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    path: String,
    owner: String,
    permissions: String,
    content: String,
}

const WRITE: &str =
    r#"write() { mkdir -p "${1%/*}"; printf %s "$4" >"$1"; chown "$2" "$1"; chmod "$3" "$1"; }"#;

/// A shell script that does what the document says.
pub fn as_script(user_data: &str) -> Result<String> {
    let document = user_data.strip_prefix("#cloud-config\n");
    let config: CloudConfig = serde_saphyr::from_str(document.context("not a cloud-config")?)?;
    let writes = config.write_files.into_iter();
    let writes = writes.map(|it| {
        vec![
            "write".into(),
            it.path,
            it.owner,
            it.permissions,
            it.content,
        ]
    });
    let commands = writes.chain(config.runcmd).map(|words| {
        let quote = |word: &String| format!("'{}'", word.replace('\'', r"'\''"));
        words.iter().map(quote).collect::<Vec<_>>().join(" ")
    });
    Ok(format!(
        "{WRITE}\n{}\n",
        commands.collect::<Vec<_>>().join("\n")
    ))
}
