//! The operator's log.

use std::fmt::{self, Debug};
use std::io::IsTerminal;

use noderepair_api::printable;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// These log requests, headers or bodies at their finer levels, which no setting may turn on. kube's
/// client even warns with a whole body that it cannot decode, which could be a Secret.
const QUIET: [(&str, LevelFilter); 9] = [
    ("kube_client", LevelFilter::OFF),
    ("kube_runtime", LevelFilter::WARN),
    ("hyper", LevelFilter::WARN),
    ("h2", LevelFilter::WARN),
    ("tower", LevelFilter::WARN),
    ("reqwest", LevelFilter::WARN),
    ("tungstenite", LevelFilter::WARN),
    ("rustls", LevelFilter::WARN),
    ("aws", LevelFilter::WARN),
];

pub fn start(format: Format) {
    let wanted = std::env::var(EnvFilter::DEFAULT_ENV).unwrap_or_else(|_| "info".into());
    let filter = EnvFilter::builder().parse_lossy(format!("audit=info,{wanted}"));
    // A filter of its own, since within one the longer target would win.
    let quiet = Targets::new()
        .with_default(filter.max_level_hint().unwrap_or(LevelFilter::TRACE))
        .with_targets(QUIET);
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr);
    match format {
        Format::Text => log
            .with_ansi(std::io::stderr().is_terminal())
            .fmt_fields(debug_fn(write_field).delimited(" "))
            .finish()
            .with(quiet)
            .init(),
        Format::Json => log.json().flatten_event(true).finish().with(quiet).init(),
    }
}

/// Keeps an entry on its line, whatever an annotation or a provider's message holds.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> fmt::Result {
    let value = printable(&format!("{value:?}"));
    match field.name() {
        "message" => write!(writer, "{value}"),
        name => write!(writer, "{name}={value}"),
    }
}
