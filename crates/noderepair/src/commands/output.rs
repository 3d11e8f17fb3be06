//! Results on standard output, remarks on standard error, and exit codes.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use noderepair_api::printable;
use noderepair_runtime::ApiError;
use serde::Serialize;
use serde_json::{Value, json};

/// How a command that ran has ended. 1 is for errors, and 2 for a wrong command line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Good = 0,
    Bad = 3,
    Unknown = 4,
}

impl Exit {
    /// A result that is known to be bad outweighs one that is not known.
    pub fn worst(exits: impl Iterator<Item = Self>) -> Self {
        let worst = exits.max_by_key(|it| (*it == Self::Bad, *it == Self::Unknown));
        worst.unwrap_or(Self::Good)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    /// A reader that has left is no error: the work goes on, and the exit code still tells of it.
    pub fn line(self, text: impl Display) -> Result<()> {
        match writeln!(io::stdout(), "{text}") {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the output"),
        }
    }

    pub fn result(self, value: &impl Serialize, lines: &[String]) -> Result<()> {
        match self {
            Self::Json => self.line(serde_json::to_string_pretty(value)?),
            Self::Text => lines.iter().try_for_each(|line| self.line(printable(line))),
        }
    }

    /// Keeps out of the way of a JSON result.
    pub fn progress(self, text: &str) -> Result<()> {
        match self {
            Self::Json => remark(text),
            Self::Text => self.line(printable(text))?,
        }
        Ok(())
    }

    /// Objects, as `kubectl apply -f -` takes them.
    pub fn manifests(self, objects: &[Value]) -> Result<()> {
        match self {
            Self::Json => {
                let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
                self.result(&list, &[])
            }
            Self::Text => objects.iter().try_for_each(|object| {
                let yaml = serde_saphyr::to_string(object)?;
                self.line(format_args!("---\n{}", yaml.trim_end()))
            }),
        }
    }
}

pub fn remark(text: impl Display) {
    let text = printable(&text.to_string());
    // There is nowhere left to report that this failed.
    let _ = writeln!(io::stderr(), "{text}");
}

/// An error and its causes, down to the first whose text has the rest in it.
pub fn describe(error: &anyhow::Error) -> String {
    let mut texts = Vec::new();
    for cause in error.chain() {
        texts.push(cause.to_string());
        if cause.is::<ApiError>() || cause.is::<noderepair_cloud::Error>() {
            break;
        }
    }
    texts.join(": ")
}

pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = [head.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let cells = rows.iter().map(|row| row[column].chars().count());
        cells.max().unwrap_or_default()
    });
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, usize)| format!("{cell:width$}   ");
        let cells: String = row.iter().zip(widths).map(pad).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
